"""The words by which tools and people name columns. Each pattern is searched for in a name's `words`."""

import re
import unicodedata


def words(name: str) -> str:
    """A name in lower case and without accents, with one space between its words: "yPred_1" is "y pred 1"."""
    name = unicodedata.normalize("NFC", re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", name)))
    name = re.sub(r"^(\$[A-Z]+-|I_(?=\w))", "predicted ", name)  # as SPSS Modeler and SAS mark their answers
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[^\W\d])(?=\d)|(?<=\d)(?=[^\W\d])", " ", name)
    return " ".join(re.findall(r"[^\W_]+", spaced.casefold()))


def _any_word(choices: str) -> re.Pattern[str]:
    return re.compile(rf"\b(?:{choices})\b")


def _whole(choices: str) -> re.Pattern[str]:
    return re.compile(f"^(?:{choices})$")


TRUTH = _any_word(
    "y?true(label|class)?s?|truth|groundtruth|actual(label|class)?s?|gt|gold(en)?|observed|^obs$|^reference$|^real|"
    "^expected|y ?(test|val|real)|correct (label|class|answer)|(real|original|human) (label|class)|"
    r"aktual|^reel|reel(le)?$|real$|verdader[oa]|\w*(?:真实|实际|실제)\w*"
)
# These stand for the true class, unless a column above does: then they may be the model's.
TARGET = _any_word("targets?|^y$|outcome")
LABEL = _any_word("labels?|class|^response$|^answer$")
# What may be added to such a word without making it the name of something else, as in "cabin class".
PLAIN = _whole(
    "((binary|test|val|y) )?(targets?|y|outcome|labels?|class|response|answer)"
    "( (labels?|class|value|name|id|idx|index|test|val|binary))*"
)

PREDICTED = _any_word(
    r"y?preds?|predi(?!ctor|abet)[cktz]\w*|pred(label|class)|y?hat|oof|scored|guess(ed)?|^forecast$|estimate|inferred|"
    r"model (output|answer|decision)|^output$|^decision$|previs[ti]\w+|vorhersage|\w*(?:预测|예측)\w*"
)
PROBABILITY = _any_word(r"y?prob(s|as?|ab\w+|win)?|predprob\w*|posterior|^p|^pd$|logits?|decision (function|value)")
RUN_TOGETHER = re.compile("pred(?!at|nis|ictor|iab)|prob(?!lem|e|at)")  # as in "cancerpredmarker"
SCORE = _any_word("y?scores?|risk|propensity|likelihood")
PLAIN_SCORE = _whole(r"((y|model|raw|test|val|final|positive|pos|anomaly) )?y?scores?( \d+)?")
# Outside 0..1 a name has to say more, since a feature may be a "predicted income" or a "confidence index".
RAW_SCORE = _any_word(
    r"logits?|decision (function|value)|^(\w+ )?probab\w+$|^(y |raw )?(pred|prediction|predicted|hat)s?( \d+)?$"
)
CONFIDENCE = _any_word(r"confidences?|conf|certainty|(max|top|top 1) (prob\w*|score|softmax)")
# What is worked out from a model's answers, or set for it, and is no answer itself.
DERIVED = _any_word(
    "(in)?correct(ly)?|errors?|wrong|match(es)?|hit|misclassified|residual|loss|entropy|margin|uncertainty|"
    "p val(ue)?|threshold|cutoff|std|sd|se|var|variance|lower|upper|rank|decile|percentile|band|bin|bucket|tier|"
    "brier|shap|diff(erence)?|second|top [2-9]|time|latency|date"
)
ESTIMATOR = _any_word(
    "model|champion|challenger|baseline|ensemble|logistic|logit|logreg|lr|glm|gam|lasso|ridge|forest|rf|tree|"
    r"\w*boost(ing)?|xgb|lgbm?|lightgbm|gbm|gbdt|svm|svc|knn|bayes|nb|lda|mlp|nn|cnn|lstm|gru|ann|dt|qda|sgd|perceptron|"
    r"bagging|voting|stacking|\w*bert\w*|gpt|llm"
)

VERDICTS = {"correct", "incorrect", "right", "wrong", "hit", "miss", "error", "tp", "fp", "fn", "tn"}  # as values

MODEL = _whole("(model|algorithm|classifier|learner|estimator|wflow)( (name|id|version))?|method|config")
ROW = _whole(r"(.* )?id|idx|index|row( ?(ids?|index|number))?|(file|image) ?(name|path)?")
PERSON = _whole("(patient|subject|participant|respondent|person|speaker|customer|client|user)( ?id)?")
FOLD = _whole("((cv|k|outer|test) ?)?fold( (id|idx|index|number))?|resample")
WEIGHT = _whole("(sample|sampling|case|survey) weights?")
TIME = _whole("((score|scored|scoring|prediction|predicted|event) )?(timestamp|datetime|date|time|day|at|ts)")
NO_TIME = _any_word("dob|birth|born")
