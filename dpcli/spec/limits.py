"""The limits on input. Each is well above real use, and input past one is refused before the work starts."""

FILE_BYTES = 4_000_000
NESTING = 32
NAME_LENGTH = 100
VALUES = 200_000  # keys and values of a problem file, with every alias counted as what it stands for
EXPRESSION_LENGTH = 20_000
EXPRESSION_TEXT = 400_000  # all expressions of a file together
EXPRESSION_DEPTH = 200
VARIABLES = 2_000  # states, actions and noises together, counting each element of a vector
OPERATIONS = 1_000_000  # that all vectors and calls of functions unfold into
LIST_ENTRIES = 50_000_000
TABLE_ARGUMENTS = 6
CSV_BYTES = 200_000_000
CSV_LINE = 1_000_000
NOISE_OUTCOMES = 100_000
SHAPES = 400  # values that the shape of a gamma noise, or a and b of a beta together, can take; each needs a table
QUADRATURE_NODES = 1_000  # of one noise; finding them takes cubic time
AR1_POINTS = 1_000
STEPS = 1_000_000  # horizon or period
WHOLE_NUMBER = 2**53
FAULTS = 50  # listed in one error
