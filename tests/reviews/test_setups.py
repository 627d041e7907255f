"""A repository's `setup` runs the candidate's code, so it has no part in a review."""


async def test_it_prepares_the_authors_checkout_and_not_the_reviewers(client, repo):
    checks = '[[checks]]\nname = "unit"\nsetup = "touch built"\ncommand = ["test -e new"]\nattempts = 1'
    repo.commit({".covey.toml": checks, "review.sh": "test ! -e built && echo VERDICT: approve\n"})
    task = await client.run("plain", "test -e built && touch new", review="reviewer", repository=repo.path)
    assert (task.state, task.verification.label) == ("completed", "verified")
