"""Every spec in the docs loads, and every link leads somewhere."""

import re

import pytest

from support.launches import ROOT
from sweeps.spec.load import load_plan
from sweeps.spec.schema import SPEC_KEYS, STAGE_KEYS

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), ROOT / "examples/README.md"]
SPECS = [
    pytest.param(block, id=f"{page.name}-{index}")
    for page in PAGES
    for index, block in enumerate(re.findall(r"```yaml\n(.*?)```", page.read_text(), re.DOTALL))
    if page.name == "spec.md" or re.search("^stages:", block, re.MULTILINE)
]


@pytest.mark.parametrize("text", SPECS)
def test_a_spec_in_the_docs_loads(tmp_path, text):
    (tmp_path / "s.yaml").write_text(text)
    plan = load_plan(tmp_path / "s.yaml", on_cluster=True)  # the programs that they name are the reader's
    assert (plan.runs or plan.search) and not [
        warning for warning in plan.warnings if "no stage gets" in warning
    ]


def test_the_reference_has_every_key():
    reference = (ROOT / "docs/spec.md").read_text()
    assert [key for key in (*SPEC_KEYS, *STAGE_KEYS) if f"`{key}`" not in reference] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [
                re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings
            ]
