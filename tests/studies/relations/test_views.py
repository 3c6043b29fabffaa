"""`--code views`: a code that is learned from a photograph."""

import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import gridood
from gridood._runtime import signals
from gridood.cli import main
from gridood.errors import DataError, DataWarning, SpecError
from gridood.nn import GridEncoder
from gridood.runs.study import study_of
from gridood.studies.relations.views.photograph import read_photograph
from gridood.studies.relations.views.world import BORDER, World
from gridood.tasks.analogy import Analogy
from gridood.tasks.problems import TRAIN, Split

TINY = {"code": "views", "budget": "smoke", "region_size": 6, "encoder_size": 8, "walk_visits": 11}
TINY |= {"hidden_size": 8, "steps": 4, "validate_every": 2, "gate_steps": 60, "batch_size": 8}
TINY |= {"validation_problems": 8, "test_problems": 8}
SIDE = 12 + BORDER


def speckles(side=SIDE, channels=3):
    return np.random.default_rng(0).integers(256, size=(side, side, channels), dtype=np.uint8)


def tiny(**settings):
    return gridood.spec("analogy", **(TINY | {"world": "photo.png"} | settings))


def run(spec, out=None, progress=False):
    return gridood.run(spec, out, "cpu", progress=progress)


@pytest.fixture(autouse=True)
def _photograph(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(speckles()).save("photo.png")


@pytest.fixture(scope="module")
def learned(tmp_path_factory):
    """The folder of a run that has learned a small world, whose photograph is gone."""
    folder = tmp_path_factory.mktemp("views")
    photo = folder / "<b>&photo.png"
    Image.fromarray(speckles(20)).resize((SIDE, SIDE), Image.Resampling.BICUBIC).save(photo)
    sizes = {"region_size": 6, "encoder_size": 48, "walk_visits": 160, "hidden_size": 32}
    sizes |= {"steps": 300, "validate_every": 300, "batch_size": 64, "learning_rate": 0.03}
    run(tiny(world=photo, test_problems=200, gate_steps=100, **sizes), folder / "run")
    photo.unlink()
    return folder / "run"


@pytest.mark.slow
def test_a_saved_run_answers_from_views_alone(learned):
    model = gridood.load(learned)
    assert model.result.by_split()["translation"][0].value > 0.6
    problems = model.task.problems(Split("translation", 1), torch.arange(200))
    world = model.network.embedding.code.world
    context, choices = (
        world.see(points, look=99) for points in (problems.context, problems.choices)
    )
    world.picture.zero_()
    chosen = model.choose(context, choices)
    assert (chosen == problems.correct).double().mean() > 0.6
    as_bytes = ((255 * views).clamp(0, 255).byte().numpy() for views in (context, choices))
    assert (model.choose(*as_bytes) == problems.correct).double().mean() > 0.6
    assert (model.bfloat16().choose(context, choices) == chosen).double().mean() > 0.8


@pytest.mark.slow
def test_wrong_views_and_places_are_refused(learned):
    model, views = gridood.load(learned), torch.rand(2, 3, 24, 24, 3)
    for context, choices, message in (
        (views.movedim(-1, 2), views, r"context: .* \(N, 3, 24, 24, 3\)"),
        (views, views[:1], r"choices: expected shape \(2, C, 24, 24, 3\)"),
        (views, views / 0, "choices: expected finite"),
        (views - 0.8, views, "views: expected pixels with black at 0"),
        ([[[0, 0]] * 3], [[[0, 15]]], r"\(0, 15\) is outside the world"),
    ):
        with pytest.raises(ValueError, match=message):
            model.choose(context, choices)
    assert model.choose(views[:0], views[:0]).shape == (0,)
    with pytest.raises(ValueError, match="call the model on views"):
        model.scores(views, views)
    assert model(views, views).shape == (2, 3)


@pytest.mark.slow
def test_it_is_tested_again_and_inspected_without_its_photograph(learned, tmp_path):
    assert gridood.evaluate(learned).scores == gridood.load(learned).result.scores
    assert not gridood.gates(learned, refit=True).mismatch
    page = gridood.inspect(learned, tmp_path, problems=20).read_text("utf-8")
    for title in ("The world", "All 16 cells of band 5", "Where the phases are wrong"):
        assert title in page
    assert "&lt;b&gt;&amp;photo.png" in page
    assert "<b>&photo" not in page


@pytest.mark.slow
def test_no_network_sees_a_coordinate(monkeypatch):
    """Where every place looks alike, nothing that reaches a layer depends on the place."""
    see, loss, walks = World.see, GridEncoder.loss, []

    def noting(encoder, views, actions):
        walks.append(actions)
        return loss(encoder, views, actions)

    def alike(world, points, look=0, dtype=torch.float32):
        return see(world, 0 * points, 0, dtype)

    def differences(model):
        inputs, problems = [], model.task.problems(TRAIN, torch.arange(20))
        layers = [layer for layer in model.modules() if list(layer.parameters(recurse=False))]
        for layer in layers:
            layer.register_forward_pre_hook(lambda _, tensors: inputs.extend(tensors))
        model.eval().scores_of(problems)
        model.network.embedding.code.train_within(6)
        model.train().loss(problems)
        assert len(inputs) > len(layers)
        # The rows of a batch are problems, places, or the modules of each problem in turn.
        rounded = (rows.flatten(1) for rows in inputs)
        return max(len(rows.round(decimals=2).unique(dim=0)) for rows in rounded)

    monkeypatch.setattr(GridEncoder, "loss", noting)
    model, result = run(tiny())
    assert differences(model) > 20
    monkeypatch.setattr(World, "see", alike)
    assert differences(model) <= len(result.band_scores)
    # Nor do the scores or the loss's targets, which pass through no layer.
    problems = model.task.problems(TRAIN, torch.arange(20))
    scores = model.eval().scores_of(problems)
    losses = torch.stack(
        [model.train().loss(problems.take(row)) for row in torch.arange(20)[:, None]]
    )
    for values in (scores, losses):
        torch.testing.assert_close(values.min(), values.max())
    # Besides views, the encoder's loss gets only noisy steps. No walk says where it starts.
    actions = torch.cat(walks)
    assert actions.mean((0, 1)).abs().max() < 0.1
    assert (actions == actions.round())[actions != 0].double().mean() < 0.01


@pytest.mark.slow
@pytest.mark.parametrize(("stage", "step"), [("learn code", 5), ("train", 3)])
def test_a_run_resumes_bit_for_bit_without_its_photograph(stage, step):
    def stop(*report):
        if report[:2] == (stage, step):
            signal.raise_signal(signal.SIGTERM)

    unbroken, expected = run(tiny())
    with signals.raising_on_sigterm(), pytest.raises(signals.Terminated):
        run(tiny(), "run", stop)
    Path("photo.png").unlink()
    reports, config = [], {**TINY, "task": "analogy", "world": "photo.png"}
    model, result = run(config, "run", lambda *report: reports.append(report))
    assert reports[0][:2] == (stage, step)
    assert (result.scores, result.band_scores) == (expected.scores, expected.band_scores)
    torch.testing.assert_close(model.state_dict(), unbroken.state_dict(), rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("parts", [{"method": "none"}, {"method": "tcn", "readout": "choice"}])
def test_other_methods_take_views_as_they_take_points(parts):
    settings = {name: value for name, value in TINY.items() if name != "gate_steps"}
    model, _ = run(gridood.spec("analogy", **settings, **parts))
    problems, world = (
        model.task.problems(TRAIN, torch.arange(9)),
        model.network.embedding.code.world,
    )
    views = world.see(problems.context), world.see(problems.choices)
    assert model.choose(*views).equal(model.choose(problems.context, problems.choices))


@pytest.mark.slow
def test_a_file_of_problems_does_not_resize_the_world():
    Image.fromarray(speckles(80)).save("photo.png")
    made = Analogy(0, 6).problems(TRAIN, torch.arange(40))
    np.savez("own.npz", ABC=made.context + 5, D_choices=made.choices + 5, D_correct=made.correct)
    sizes = {
        n: TINY[n] for n in TINY.keys() - {"region_size", "validation_problems", "walk_visits"}
    }
    model, _ = run(gridood.spec("analogy", world="photo.png", data="own.npz", **sizes))
    assert model.network.embedding.code.world.side == 32


@pytest.mark.slow
def test_an_estimate_takes_only_a_few_of_the_encoders_steps():
    spec = tiny(walk_visits=1e6)
    assert study_of(spec).estimate_seconds(spec, "cpu") > 60


def test_a_view_is_the_upright_window_round_its_place():
    picture = torch.from_numpy(speckles())
    view = World(picture).see(torch.tensor([-3, 14]))
    corner = picture[:24, :24] / 255
    gain = (view * corner).sum() / corner.square().sum()
    assert 0.7 < gain < 1.3
    assert (view - gain * corner).std() == pytest.approx(0.03, rel=0.1)


def test_no_view_is_made_up_for_a_point_outside_the_world():
    world = World(torch.from_numpy(speckles()))
    assert world.see([2, 14]).equal(world.see(torch.tensor([2, 14], dtype=torch.uint8)))
    with pytest.raises(ValueError, match=r"\(15, 5\) is outside the world"):
        world.see(torch.tensor([15, 5]))


def test_a_run_is_named_by_its_pixels():
    Image.open("photo.png").save("copy.bmp")
    Image.fromarray(255 - speckles()).save("other.png")
    first, copy, other = (
        tiny(world=n).with_files() for n in ("photo.png", "copy.bmp", "other.png")
    )
    assert first == copy != other


def test_every_kind_of_image_gives_its_pixels():
    colours, grey = speckles(), speckles(channels=1)[..., 0]
    grey[0, :2] = 0, 255
    as_grey, exif = np.stack([grey] * 3, -1), Image.Exif()
    exif[0x0112] = 6  # A viewer must turn it clockwise.
    alpha = np.where(grey > 127, 255, 0).astype(np.uint8)[..., None]
    wide, hot = np.pad(grey, ((0, 0), (4, 4))), grey.astype(np.uint16)
    hot[0, 1] = 60_000
    for name, image, options, expected in (
        ("grey.png", Image.fromarray(grey), {}, as_grey),
        ("deep.png", Image.fromarray(grey.astype(np.uint16) * 257), {}, as_grey),
        ("twelve.tiff", Image.fromarray(grey.astype(np.uint16) * 16), {}, as_grey),
        ("float.tiff", Image.fromarray(grey / np.float32(255)), {}, as_grey),
        ("cmyk.tiff", Image.fromarray(colours).convert("CMYK"), {}, colours),
        ("turned.png", Image.fromarray(np.rot90(colours)), {"exif": exif}, colours),
        ("turned.tiff", Image.fromarray(np.rot90(wide)), {"exif": exif}, as_grey),
        ("hot.png", Image.fromarray(hot), {}, as_grey),
        (
            "clear.png",
            Image.fromarray(np.concatenate((colours, alpha), -1)),
            {},
            np.where(alpha, colours, 128),
        ),
    ):
        image.save(name, **options)
        np.testing.assert_array_equal(read_photograph(Path(name), SIDE), expected, name)


def test_a_file_that_cannot_be_a_world_gets_a_message(monkeypatch, capsys):
    Path("text.jpg").write_text("no picture")
    Path("cut.png").write_bytes(Path("photo.png").read_bytes()[:900])
    Image.fromarray(speckles(SIDE - 1)).save("small.png")
    Image.fromarray(speckles(200)).save("large.png")
    Image.new("RGB", (SIDE, SIDE), "teal").save("blank.png")
    Image.fromarray(np.tile(speckles(5), (9, 9, 1))[:SIDE, :SIDE]).save("tiles.png")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 10_000)
    for name, message in (
        ("text.jpg", "is no image"),
        ("cut.png", "cannot read cut.png"),
        ("small.png", f"too small: it has 40 × 40 pixels, and needs {SIDE}"),
        ("large.png", "too large"),
        ("blank.png", "too blank or repetitive"),
        ("tiles.png", "too blank or repetitive"),
        ("absent.png", "there is no photograph"),
    ):
        with pytest.raises(DataError, match=message):
            tiny(world=name).with_files()
    flags = ["--code=views", "--budget=smoke", "--region-size=6", "--world=blank.png"]
    assert main(["run", "analogy", *flags]) != 0
    assert "too blank" in capsys.readouterr().err
    assert not Path("runs").exists()


@pytest.mark.slow
def test_a_partly_blank_world_is_noted_in_the_result():
    pixels = speckles()
    pixels[:31, -31:] = 90
    Image.fromarray(pixels).save("photo.png")
    with pytest.warns(DataWarning, match="partly blank"):
        _, result = run(tiny())
    unlearned, blank = result.details["notes"]
    assert "off by over a pixel" in unlearned
    assert "partly blank" in blank


@pytest.mark.parametrize(
    ("settings", "field"),
    [
        ({"dimensions": 3}, "dimensions"),
        ({"readout": "vote"}, "readout"),
        ({"readout": "coordinates"}, "readout"),
        ({"region_size": 600}, "region_size"),
        ({"test_noise": 0.1}, "test_noise"),
        ({"code": "grid", "readout": "module-vote"}, "code"),
    ],
)
def test_settings_that_cannot_go_with_views_are_refused(settings, field):
    with pytest.raises(SpecError, match=f"^{field}: "):
        tiny(**settings)
