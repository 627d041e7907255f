defaults:
  worker: coder
  worktree: true
tasks:
  # These two add a line at the same place.
  - {id: may-day, prompt: Add May Day to the holidays}
  - {id: christmas, prompt: Add Christmas to the holidays}
  # Git merges these two, but one calls what the other renames.
  - {id: rename, prompt: Rename is_off to is_weekend}
  - {id: deadline, prompt: Move a deadline off the weekend}
  - {id: months, prompt: Add months to a date}
  - {id: renewals, prompt: List a contract's renewal dates, after: months}
  - {id: quarters, prompt: Give a date's quarter, review: reviewer}
  - {id: leap, prompt: Tell leap years}
  - {id: ages, prompt: Give an age in whole years}
  - {id: ordinals, prompt: Write the days of a month in English}
