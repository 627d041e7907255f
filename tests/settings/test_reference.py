from covey_node.settings.reference import reference_markdown
from tests.settings.model import Settings


def test_each_section_has_a_table_of_its_keys():
    page = reference_markdown(Settings)
    headings = [line for line in page.splitlines() if line.startswith("#")]
    assert headings == ["## `[node]`", "## `[workers.NAME]`", "## `[[hooks]]`"]
    assert "| `concurrency` | a whole number from 1 to 64 | `8` |" in page
    assert '| `"home"` | What peers call \\| this node. |' in page
    assert "| `url` | text | required |" in page
    assert "One table for each worker." in page
