"""What each figure shows, and how to read its picture."""

from gridood.report.plans import FigurePlan

_BY_PICTURE = {
    "regions": "The shaded part of each panel is the training region. Lines are shifted a little "
    "sideways so that none hides another.",
    "bands": "Each point is a network that sees one band, and is the mean over the test regions "
    "outside the training range. The marks above the plot show the band that selection chooses "
    "with each seed. The paper takes the best score (argmax), and our tie rule takes the finest of "
    "the bands that score alike.",
    "tests": "Each cell is the score in the farthest region, against one kind of wrong choice. "
    "The last row is what a simple rule scores from the choices alone, where they give clues.",
    "bars": "Winner-take-k error counts an answer as right if the right units are the most "
    "active ones, however weak they are.",
}
_ANALOGY = "A network learns analogies (A is to B as C is to D) between points in a small square"
_ARITHMETIC = "One network learns sums and products whose answers lie in a small square"
_CODES = "The grid code is compared with one-hot codes, which give each point a cell of its own"
_WITH_DPP = (
    f"{_CODES}. All use DPP attention, and are tested in the regions that one-hots cover. With V "
    "detached, as in the authors' scripts, the log-det trains only the gates. With V trained, it "
    "trains the encoder too."
)
_WITHOUT = (
    f"{_CODES}. None uses attention. They are tested in the regions that one-hots cover. At the "
    "quick budget, plain one-hots have training settings of their own, without which they stall."
)
_REGRESSION = "The network predicts the answer's cells, and is given no choices. Lower is better."
_L1 = "An L1 penalty of weight λ on the cells' gates takes the place of DPP attention."
_ONE_STEP = "The gates are fitted in training, by a log-det of weight λ, and no band is dropped."
_BY_NAME = {
    "headline": f"{_ANALOGY}. The same networks are then tested on problems that are moved or "
    "stretched. With DPP attention a network sees one band of the grid code, which our tie rule "
    "chooses. The others see all the bands.",
    "3": f"{_ANALOGY}. DPP attention (DPP-A) passes on one band of the grid code, and the "
    "baselines see them all. The argmax line takes the band with the best score, as the paper "
    "does, and the other DPP-A line breaks near ties towards the finest band. TCN is temporal "
    "context normalisation.",
    "4": "The experiment of Figure 3, with a transformer in place of the LSTM.",
    "5": f"{_ARITHMETIC}. It is tested on larger answers, with the methods of Figure 3.",
    "6": "The experiment of Figure 5, with a transformer in place of the LSTM.",
    "7": _WITH_DPP,
    "8": _WITHOUT,
    "10": "A transformer learns to weight the bands for each problem. The rest is Figure 4.",
    "11": _WITH_DPP,
    "12": _WITHOUT,
    "13": "DPP attention chooses its band from codes with more or fewer bands.",
    "14": _REGRESSION,
    "15": _REGRESSION,
    "16": _L1,
    "17": _L1,
    "18": f"{_ONE_STEP} The log-det is that of the whole code.",
    "19": f"{_ONE_STEP} The log-det is summed over the bands.",
    "controls": "A band that is fixed by hand, or drawn at random, takes the place of selection.",
    "code": "Each column is a band of the grid code: one of its cells, the kernel V between its "
    "cells, and the gates fitted to that kernel. The bars are the scores that selection compares.",
    "7.2": "For each cell of the chosen band, the histogram of its rates in a test region is "
    "compared with that in training. The paper's values are means over the nine regions.",
    "binding-3": "The weights into four hidden units, and how many units of each kind three Leabra "
    "networks have. Each panel names its network: the object unit is the best of the three "
    "networks', and the others are tuned Leabra's. The last two rows tell units by their weights, "
    "as the paper does, and the others by their activity.",
    "binding-4": "Tuned Leabra's error on displays that it never saw, as its training set grows.",
    "binding-5": "Each rule had the same search of eight settings, which began at its untuned "
    "ones. The training sets have 400 agent-locations, each with the number of patients that the "
    "label gives.",
    "binding-ablations": "Parts of tuned Leabra are taken away, to see which of them it needs. "
    "The other settings are not tuned again.",
    "binding-presets": "These are the settings that gridood run binding uses. Leabra's had much "
    "more tuning than the others', so Figure 5 is the fair comparison.",
    "binding-table-1": "Each shaded pair of scenes has the same colours and shapes, and so the "
    "same code in the first six units. The last unit tells them apart.",
    "beyond-far": "Ways of reading out an answer are tested far past the paper's regions.",
    "beyond-multiplication": "A logarithmic warp of the inputs turns products into sums. Near "
    "foils are wrong choices that lie next to the answer.",
    "beyond-arithmetic": "The network gives coordinates, and only an exact answer counts.",
    "beyond-rotation": "The relation turns and stretches points about the origin, which a "
    "log-polar warp makes a translation.",
    "beyond-3d": "The analogy task, for points in a cube.",
    "beyond-dimensions": "The analogy task, for points with one, three or four coordinates.",
    "beyond-learned": "The code is learned from the training region, and not built by hand.",
    "beyond-codes": "Other codes of position, and other ways to select among their cells.",
}


def caption_of(name: str, plan: FigurePlan | None = None) -> str:
    """A plan's own caption comes before the one that is listed here."""
    about = (plan and plan.caption) or _BY_NAME.get(name, "")
    return f"{about} {_BY_PICTURE.get(plan.picture, '') if plan else ''}".strip()
