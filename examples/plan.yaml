# Runs on any new node:
#   covey plan send examples/plan.yaml --wait
#   covey task tree numbers
id: numbers
defaults:
  worker: shell
  timeout: 1m
tasks:
  - id: make-list
    prompt: seq 2 500 > numbers.txt && echo "SUMMARY:" listed "$(wc -l < numbers.txt)" numbers

  - id: count-primes
    after: make-list
    prompt: |
      awk '{ for (d = 2; d * d <= $1; d++) if ($1 % d == 0) next; n++ } END { print "SUMMARY:", n, "primes" }' numbers.txt

  - id: add-up
    after: make-list
    prompt: |
      awk '{ sum += $1 } END { print "SUMMARY: the sum is", sum }' numbers.txt

  # A dependent is given the handoffs of what it depended on.
  - id: report
    after: [count-primes, add-up]
    prompt: |
      grep -o '"summary": "[^"]*"' "$COVEY_CONTEXT_FILE"

  - id: tidy-up
    after_any: report
    prompt: rm -f numbers.txt
