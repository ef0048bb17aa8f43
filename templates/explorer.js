// The threshold slider. Its stops are report.blocks.Slider: exact counts at round thresholds.
(() => {
  const box = document.querySelector(".explorer");
  const models = JSON.parse(box.querySelector("script").textContent);
  const choice = box.querySelector("select");
  const slider = box.querySelector("input");
  const ratio = (part, whole, write) => (whole ? write(part / whole) : "–");
  let model, wanted; // the threshold that the reader has set stays when the model changes

  function show() {
    const [, tn, fp, fn, tp] = model.stops[slider.value];
    const all = tn + fp + fn + tp;
    box.querySelector("output").textContent = model.labels[slider.value];
    slider.setAttribute("aria-valuetext", model.labels[slider.value]);
    box.querySelectorAll(".matrix td").forEach((cell, place) => {
      const count = [tn, fp, fn, tp][place];
      const row = place < 2 ? tn + fp : fn + tp;
      cell.querySelector("span").textContent = count.toLocaleString("en", { maximumFractionDigits: count < 1000 ? 1 : 0 });
      cell.querySelector("small").textContent = ratio(count, row, (share) => `${(100 * share).toFixed(1)}%`);
      cell.style.background = `rgba(${place % 3 ? "230,159,0" : "86,180,233"},${0.06 + (0.54 * count) / (row || 1)})`;
    });
    const rates = {
      selection_rate: [tp + fp, all],
      recall: [tp, tp + fn],
      fpr: [fp, fp + tn],
      precision: [tp, tp + fp],
      f1: [2 * tp, 2 * tp + fp + fn],
      accuracy: [tp + tn, all],
    };
    for (const cell of box.querySelectorAll("[data-rate]")) {
      cell.textContent = ratio(...rates[cell.dataset.rate], (rate) => rate.toFixed(3));
    }
  }

  function choose() {
    model = models[choice.selectedIndex];
    wanted ??= model.stops[model.start][0];
    const distances = model.stops.map(([threshold]) => Math.abs(threshold - wanted));
    slider.max = model.stops.length - 1;
    slider.value = distances.indexOf(Math.min(...distances));
    const ticks = model.ticks.map((place) => {
      const tick = document.createElement("span");
      tick.textContent = model.labels[place];
      tick.style.left = `${(100 * place) / slider.max}%`;
      return tick;
    });
    box.querySelector(".ruler").replaceChildren(...ticks);
    show();
  }

  choice.addEventListener("change", choose);
  slider.addEventListener("input", () => {
    wanted = model.stops[slider.value][0];
    show();
  });
  choose();
  box.hidden = false;
})();
