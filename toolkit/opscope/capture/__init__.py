"""Capture a NumPy function as a program.

`syntax` rewrites the function's control flow into calls of `runtime`. The rewritten function is
then run once on handles that have types and no data, and each op that it applies is appended.

- Straight-line code: `tracing`, `state`, `values`, `applying`, `numbers`.
- What leaves the function: `results`, `returned_views`.
- Control flow: `branches` and `loops`, which use `locations`, `joining` and `packing`.
- What a trace will tell: `unrolling` and `purposes`. An op's layer is from `recording/layers.py`.
- Lists and iteration: `lists`, `items`, `counting`.
- Calls: `calls`, which hands over to `python_calls`, `numpy_calls`, `random_calls` and `inlining`.
- Corners of NumPy: `callbacks`, `index_tricks`, `contiguity`. Texts for a tokenizer: `strings`.
- Reading the outside: `keys` and `inputs`, on `nests`; `guards`; `unseen`, for code left as it is.
- Changing things: `assigning`, `effects`; `cells` and `slots`; `writes`, for the outside.
- `backward` inside the function: `gradients`, `reaching`.
- Other statements: `raising`, `texts`, `patterns`.
"""
