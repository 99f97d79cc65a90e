"""Making a user's text safe in a Stan program, as a name or in a comment."""

import re
import unicodedata

_LONGEST_NAME = 60

# Stan's keywords, and the names that it holds back.
_STAN = """
    array auto break cholesky_factor_corr cholesky_factor_cov column_stochastic_matrix complex complex_matrix
    complex_row_vector complex_vector continue corr_matrix cov_matrix data else export extern false
    fatal_error for functions generated get_lp if in increment_log_prob int jacobian lower matrix model
    multiplier offset ordered parameters positive_ordered print profile quantities real reject repeat return
    row_stochastic_matrix row_vector simplex static struct sum_to_zero_matrix sum_to_zero_vector target then
    transformed true tuple typedef unit_vector until upper var vector void while
"""
# C++'s keywords, the macros of its headers, and the members of the class that stanc writes.
_CPP = """
    alignas alignof and and_eq asm bitand bitor bool case catch char char8_t char16_t char32_t class co_await
    co_return co_yield compl concept const const_cast consteval constexpr constinit decltype default delete do
    double dynamic_cast enum explicit float friend fvar goto inline long mutable namespace new noexcept not
    not_eq nullptr operator or or_eq private protected public register reinterpret_cast requires short signed
    sizeof static_assert static_cast switch template this thread_local throw try typeid typename union
    unsigned using virtual volatile wchar_t xor xor_eq
    assert booleantype chkder_factor chkder_log10e errno linux math_errhandling sched_priority size_t stderr
    stdin stdout sunbooleantype unix BUFSIZ CSIGNAL DOMAIN INFINITY L_ctermid L_cuserid L_tmpnam MAXFLOAT NAN
    NFDBITS NULL NZERO OVERFLOW P_tmpdir SUNFALSE SUNTRUE UNDERFLOW WCONTINUED WEOF WEXITED WNOHANG WNOWAIT
    WSTOPPED WUNTRACED L_INCR L_SET L_XTND
    Eigen LogProb RNG VecI VecR VecVar base_rng boost constrained_param_names emit_generated_quantities
    emit_transformed_parameters get_constrained_sizedtypes get_dims get_param_names
    get_unconstrained_sizedtypes log_prob log_prob_impl model_base_crtp model_compile_info model_name
    num_gen_quantities num_params_r num_to_write num_transformed params_i params_r pstream stan std
    transform_inits transform_inits_impl unconstrain_array unconstrain_array_impl unconstrained_param_names
    vars write_array write_array_impl
"""
_SPELT = dict(zip("ßæÆøØłŁđĐ", ("ss", "ae", "Ae", "o", "O", "l", "L", "d", "D"), strict=True))
_RESERVED = frozenset(f"{_STAN} {_CPP}".split())
# Whole families of macros, such as INT_MAX, ETIME and SIGINT; and the endings of Stan's special functions.
_RESERVED_FORMS = re.compile(
    r"(?![LN]_)[A-Z][A-Z0-9]*_[A-Z0-9_]+|(E|SIG)[A-Z0-9]{2,}|(M_|SYS_|SNAN|STAN_|FILE_boost|BOOST|EIGEN|PRI[a-zX]|SCN)\w*"
    r"|\w+_(lu?p[dm]f|lc?cdf|cdf|rng|lp|jacobian)"
)


def identifier(text: str) -> str:
    """The nearest name to `text` that Stan and C++ both accept. Different texts may get the same one."""
    plain = "".join(map(_in_ascii, unicodedata.normalize("NFKD", text)))
    name = re.sub(r"[^A-Za-z0-9_]+", "_", plain).strip("_")[:_LONGEST_NAME].rstrip("_")
    if not name[:1].isalpha():
        name = f"x{name}"
    return f"{name}_" if name in _RESERVED or _RESERVED_FORMS.fullmatch(name) else name


def _in_ascii(character: str) -> str:
    """Accents are dropped, Greek letters are spelt out, and other scripts give their code points."""
    if character.isascii():
        return character
    if character in _SPELT:
        return _SPELT[character]
    words = unicodedata.name(character, "").split()
    if words[:1] == ["GREEK"] and "LETTER" in words:
        return words[-1].capitalize() if "CAPITAL" in words else words[-1].lower()
    if character.isalpha():
        return f"u{ord(character):04x}"
    return "" if unicodedata.combining(character) else character


def comment_text(text: str) -> str:
    """`text` on one line, with nothing that could open or close a comment, a block or a statement."""
    line = " ".join("".join(each if each.isprintable() else " " for each in text).split())
    return re.sub(r"[{}#\\;]|/[/*]+/?|\*/", "?", line)
