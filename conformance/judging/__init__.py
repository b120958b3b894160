"""From a case to the results that a correct back end may give, and from those to a verdict."""
