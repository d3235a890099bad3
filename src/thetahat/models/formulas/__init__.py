"""From the text of formulas to the columns of a design matrix. Nothing in a formula is run as Python.

`syntax` splits a formula into terms, with formulaic's parser. `factors` works out each factor on a table, through
`expression`, which allows only the `functions` and `transforms` that are listed. `design` multiplies the factors out
into the kinds of `terms`. `predictors` holds all this for one model, and is where other code comes in.
"""
