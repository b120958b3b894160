# What acme 1.0 lacks.
version: 1
opset: 18
missing_operators:
  - Det
  - Not
missing_dtypes:
  - float64
  - sequence
missing_dtypes_by_operator:
  Abs: [int8]
constant_inputs:
  Reshape: [shape]
refusals:
  - "no rule: matches"
