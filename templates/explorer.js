// The threshold slider. Every text that it shows was computed and formatted with the report.
(() => {
  const models = JSON.parse(document.getElementById("explorer-stops").textContent);
  const box = document.querySelector(".explorer");
  if (!box) return;
  const choice = box.querySelector("select");
  const slider = box.querySelector("input");

  function show() {
    const texts = [...models[choice.selectedIndex].stops[slider.value]];
    slider.setAttribute("aria-valuetext", texts[0]);
    box.querySelector("output").textContent = texts.shift();
    for (const cell of box.querySelectorAll(".matrix td")) {
      cell.querySelector("span").textContent = texts.shift();
      cell.querySelector("small").textContent = texts.shift();
      cell.style.background = texts.shift();
    }
    for (const rate of box.querySelectorAll("[data-rate]")) rate.textContent = texts.shift();
  }

  function choose() {
    const model = models[choice.selectedIndex];
    slider.max = model.stops.length - 1;
    slider.value = model.start;
    show();
  }

  choice.addEventListener("change", choose);
  slider.addEventListener("input", show);
  choose();
  box.hidden = false;
})();
