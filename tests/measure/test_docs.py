import re
from pathlib import Path


def test_the_examples_in_the_manual_run(capsys):
    page = (Path(__file__).parents[2] / "docs" / "measuring.md").read_text()
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), {})
    last_line = capsys.readouterr().out.splitlines()[-1]
    assert f"# {last_line}" in page
