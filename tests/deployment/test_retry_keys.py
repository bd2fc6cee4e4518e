import pytest

ACTIVITY = '[[activity_js]]\nffqn = "a:b/c.d"\ncontent = "export default () => {};"\n'


def test_the_keys_reach_the_catalog_and_leave_the_digest_alone(app):
    (plain,) = app.load(ACTIVITY).functions.values()
    keys = """
        max_retries = "unlimited"
        retry_backoff_factor = 1
        retry_jitter = 0.29
        retry_max_backoff = { minutes = 1 }
        on_failure = "pause"
    """
    (tuned,) = app.load(ACTIVITY + keys).functions.values()
    assert (tuned.max_retries, tuned.retry_backoff_percent, tuned.retry_jitter_percent) == (None, 100, 29)
    assert (tuned.retry_max_backoff_ms, tuned.on_failure) == (60_000, "pause")
    assert tuned.component_digest == plain.component_digest


@pytest.mark.parametrize(
    ("keys", "mistake"),
    [
        ("retry_backoff_factor = 0.5", "retry_backoff_factor: expected a number from 1 to 100, found 0.5"),
        ("retry_jitter = nan", "retry_jitter: expected a number from 0 to 1, found nan"),
        ("retry_jitter = true", "found a boolean"),
        ('max_retries = "unlimted"', "did you mean unlimited?"),
        ('on_failure = "wait"', 'expected "fail" or "pause"'),
        ("retry_max_backoff = { milliseconds = 99 }", "retry_max_backoff: it is shorter than the first wait"),
        ('max_retries = "unlimited"\nretry_exp_backoff = { seconds = 0 }', "the back-off cannot be zero"),
    ],
)
def test_a_wrong_value_is_named(app, keys, mistake):
    (found,) = app.mistakes(ACTIVITY + keys)
    assert mistake in found


def test_only_an_activity_can_import_its_module(app):
    manifest = ACTIVITY.replace("activity", "workflow").replace("export", "import 'tekhen:activity'; export")
    assert "it is for activities" in app.mistakes(manifest)[0]
