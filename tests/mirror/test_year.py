from tests.mirror.nights import Year

DAYS = [
    ["push", "force-push", "deleted issue", "deleted repository"],
    ["push", "issue", "deleted issue", "kill"],
    ["force-push", "lost files"],
    ["emptied relay"],
    [],
    ["push", "push", "dead host", "lost files"],
    ["push", "force-push"],
]


def test_a_week_of_bad_nights(tmp_path):
    counts = Year(tmp_path, seed=1, keep_days=3).run(DAYS)
    assert all(counts[name] for name in ("exit 0", "exit 1", "mended", "days got back")), counts
