def approximate_math(function):
    return function
