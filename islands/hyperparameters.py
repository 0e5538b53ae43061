"""Tuned hyperparameters of the syntactic operators. `SearchParameters` carries them to the islands.

They are not configuration keys: benchmarks vary them with `_replace`.
"""

from typing import NamedTuple


class MutationWeights(NamedTuple):
    """Weights, probabilities and step sizes of the random edits of terms and term lists."""

    # Relative weights of the edits of one term.
    perturb_constant: float = 1.5
    replace_subtree: float = 2.0
    replace_operator: float = 0.7
    insert_unary: float = 1.5
    insert_binary: float = 5.0
    hoist_operand: float = 1.0
    new_term: float = 2.5

    root_insertion_probability: float = 0.3
    """An operator is inserted above the root instead of a random node."""
    extension_probability: float = 0.45
    """A new term gets a binary operator; drawn twice."""
    perturbation_decades: float = 2.5
    """The relative step of a perturbed constant is log-uniform over this many decades below 1."""

    donor_probability: float = 0.35
    """A new operand is a subtree of a donor term instead of a variable."""
    unary_operand_probability: float = 0.25
    """A new variable gets a unary operator."""
    binary_operand_probability: float = 0.25
    """A new variable gets a binary operator with a constant."""

    rescale_probability: float = 0.7
    """The argument of a scale-sensitive unary operator, such as `sin`, is scaled to the data."""
    rescaled_shift_probability: float = 0.3
    """Such a scaled argument is also shifted."""
    shift_probability: float = 0.3
    """The argument of any other unary operator is shifted."""

    constant_factor_probability: float = 0.1
    """The new operand of `*` or `/` is a constant."""
    constant_operand_probability: float = 0.4
    """The new operand of any other binary operator is a constant."""
    scale_matching_probability: float = 0.6
    """The new operand of an operator other than `*` and `/` is scaled to match the existing operand."""
    log_scale_offset: float = -0.7
    """Mean logarithm of the ratio of the scaled operand's dispersion to the existing operand's."""
    inversion_probability: float = 0.3
    """The new operand of `/` is the numerator."""

    exponent_std: float = 1.5
    """Standard deviation of a new constant exponent or factor."""
    offset_std: float = 2.0
    """Standard deviation of the noise on an additive constant, in units of the operand's dispersion."""
    threshold_noise_probability: float = 0.3
    """A threshold, such as the constant of `max`, gets noise instead of being a value of the operand."""
    threshold_std: float = 0.2
    """Standard deviation of that noise, in units of the operand's dispersion."""

    add_term_probability: float = 0.25
    """Unguided mutation adds a term."""
    remove_term_probability: float = 0.15
    """Unguided mutation removes a term."""
    term_crossover_probability: float = 0.7
    """Crossover distributes whole terms instead of exchanging subtrees."""
    max_initial_terms: int = 4
    """Maximum length of a random term list."""


class LocalSearchSettings(NamedTuple):
    """Hyperparameters of guided mutation. Penalties and temperatures are in units of deviance."""

    temperature: float = 1.5
    """Initial annealing temperature for a parsimony of at most 2; proportional to a higher parsimony."""
    tuning_probability: float = 0.05
    """Probability that a try optimizes a term's constants instead of editing it."""
    max_log_damping: float = 0.5
    """Base-10 logarithm of the maximum Levenberg-Marquardt damping."""
    damping_decades: float = 4.0
    """The damping is log-uniform over this many decades below its maximum."""
    pole_penalty: float = 60.0
    """Penalty for each pole within the range of the data."""
    leverage_penalty: float = 40.0
    """Penalty for each unit of the sum of squared deviations of the rows' leverages."""
    initial_oversize_penalty: float = 1.0
    """Initial penalty for each node above the size limit."""
    min_oversize_penalty: float = 0.1
    """Lower bound of that penalty."""
    oversize_penalty_growth: float = 1.002
    """Each try multiplies that penalty by this factor above the size limit, and divides it otherwise."""
    pruning_interval: int = 64
    """Number of tries between attempts to remove a term. One also follows each accepted change."""

    subsampling_parsimony: float = 8.0
    """Above this parsimony, the row sample shrinks in inverse proportion to the parsimony."""
    min_sample_rows: int = 512
    """Minimum size of a row subsample."""
    min_subsample_parsimony: float = 4.0
    """Lower bound of the parsimony after it is rescaled to a subsample."""
    min_rows_per_term: int = 4
    """Limits the term count on small samples."""

    max_greedy_columns: int = 12
    """Maximum number of columns that greedy construction starts from."""
    rows_per_greedy_column: int = 10
    """Limits that number on small samples."""

    max_product_factors: int = 6
    """Maximum number of factors in a constructed product."""
    product_sample_rows: int = 2048
    """Size of the sample from which the rows with large targets are selected."""
    min_factor_parsimony: float = 2.0
    """Lower bound of the parsimony of the searches for a product's factors and sign."""
    rows_per_factor_parsimony: float = 60.0
    """That parsimony is the selected row count divided by this value."""
    min_sign_agreement: float = 0.8
    """A sign factor is searched for if the absolute mean of `sign(product * target)` is below this value."""
    product_parsimony: float = 16.0
    """Parsimony of the final search, which adds terms to the product."""


class PopulationSettings(NamedTuple):
    """Hyperparameters of selection and of the work per generation on a syntactic island."""

    penalty_multipliers: tuple[int, ...] = (1, 2, 4, 8)
    """Factors of the size penalty, assigned to the members in rotation."""
    high_penalty_probability: float = 0.2
    """An offspring is bred with a much higher penalty, which fills the small end of the Pareto front."""
    min_high_penalty: float = 8
    """That penalty is log-uniform from this value to this value times `row_count / high_penalty_rows`."""
    high_penalty_rows: int = 64
    grammar_change_probability: float = 0.1
    """On an `open` island, an offspring gets a random grammar instead of its parent's."""
    product_probability: float = 0.6
    """The `greed` operator first tries to construct a product."""
    min_greedy_tries: int = 200
    min_tries_factor: float = 0.03
    """Lower bound of the factor that scales `tries` with the row count."""
    small_panel_rows: int = 160
    """On few rows, that factor is `row_count / small_panel_rows`."""
    large_panel_rows: int = 400
    """On many rows, it falls with the square root of the row count, and is 1 at this row count."""


class MiningSettings(NamedTuple):
    """Hyperparameters of a factor island. Scores are t-statistics, divided by a penalty for size."""

    sample_cells: int = 80_000
    """Candidates are screened on as many entities as fill this many cells."""
    min_sample_entities: int = 56
    random_fraction: float = 0.5
    """The fraction of the tries for a new factor that are random; the others mutate the best so far."""
    mean_parent_rank: float = 2.5
    """The rank of a mutation's parent among the screened candidates is exponential with this mean."""
    finalist_count: int = 5
    """The number of screened candidates that are scored on all entities."""
    node_penalty: float = 0.02
    """A score is divided by 1 plus this value for each node, times the island's `parsimony`."""
    min_score: float = 1.5
    min_migrant_score: float = 4.0
    max_correlation: float = 0.85
    """A factor is rejected if its ranks have a higher absolute correlation with those of a member."""
    ridge: float = 0.05
    max_lookback_fraction: float = 0.25
    """Limits a factor's lookback to this fraction of the training periods."""


class EnsembleTraining(NamedTuple):
    """Hyperparameters of negative correlation learning on an ensemble island."""

    max_member_size: int = 400
    updates_per_generation: int = 3
    max_error_gain: float = 7.0
    """Upper bound of the multiple of the other members' error that is added to a member's targets."""
    error_gain_divisor: float = 10
    """Below that bound, the multiple is the square root of the row count divided by this value."""
