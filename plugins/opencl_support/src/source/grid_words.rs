//! Whether a program can tell how its launches are divided.
//!
//! A launch's *grid* is all of its work-items. A kernel *sees the grid* if it uses more than its
//! global id: its local id, the grid's size or a barrier, for example. A program that does not see
//! the grid gives the same result in any work-groups, so its launches may be split for speed.
//!
//! The compiler proves that a program does not. It is given a [`prelude`] under which each of
//! OpenCL's ways to see the grid is an error, even where a macro pastes the name together.
//!
//! Before that, the text is searched for *suspect* words, which may be such ways. That can only
//! rule a program out. It saves a compile that would fail, and it covers the compilers' own
//! built-in functions, which are too many to forbid one by one.

use super::directives::without_comments;

/// What OpenCL C and its extensions offer to see the grid or the work-group, or to call a function
/// by another name.
const FORBIDDEN: &str = "get_global_size get_global_offset get_global_linear_id get_local_size \
    get_enqueued_local_size get_local_id get_local_linear_id get_num_groups get_group_id \
    barrier work_group_barrier sub_group_barrier local __local to_local opencl_local address_space \
    async_work_group_copy async_work_group_strided_copy async_work_group_copy_2D2D \
    async_work_group_copy_3D3D wait_group_events enqueue_kernel \
    get_sub_group_size get_max_sub_group_size get_num_sub_groups get_enqueued_num_sub_groups \
    get_sub_group_id get_sub_group_local_id asm extern weakref";

/// Parts of the names of the functions that a work-group or a sub-group calls together, and of
/// vendors' extensions.
const SUSPECT_PARTS: [&str; 7] =
    ["work_group", "sub_group", "intel_", "amd_", "arm_", "qcom_", "img_swap"];

/// The names that begin with an underscore and are known to be harmless.
const STANDARD: &str = "__kernel __global __constant __private __generic __read_only __write_only \
    __read_write __restrict __restrict__ __inline __inline__ __const __attribute__ __typeof__ \
    __always_inline__ __packed__ __aligned__ __has_include __func__ _Pragma _Static_assert";

/// The directives that are put before a source to make each [`FORBIDDEN`] name an error.
///
/// `#pragma GCC poison` does that. A compiler that is not based on Clang might ignore the pragma,
/// and so seem to prove the program safe. Such a compiler lacks `__has_feature`, so the first lines
/// make it fail outright.
pub fn prelude() -> String {
    let mut text = String::from("#ifndef __has_feature\n#error\n#endif\n");
    // A compiler may define some of the names as macros, which must go before they are poisoned.
    for name in FORBIDDEN.split(' ') {
        text += &format!("#undef {name}\n");
    }
    text + &format!("#pragma GCC poison {FORBIDDEN}\n")
}

/// Whether a file's text suggests that its kernels can see the grid.
pub fn may_see_the_grid(file: &[u8]) -> bool {
    let code = without_comments(file);
    let code = String::from_utf8_lossy(&code);

    // `%:%:` is another spelling of `##`.
    let pastes_tokens = code.contains("##") || code.contains("%:%:");
    let mut words = code.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.any(|word| is_suspect(word) || (pastes_tokens && may_be_pasted_into_a_suspect(word)))
}

/// Whether `word` may name a way to see the grid.
fn is_suspect(word: &str) -> bool {
    // A name with a leading underscore may be one of the compiler's own functions, unless it is a
    // standard keyword or looks like a macro.
    if word.starts_with('_') {
        return !is_among(STANDARD, word) && !is_a_macros_name(word);
    }

    // A suspect part counts at the start of the name or after an underscore: `warm_up` has no
    // `arm_`.
    let has_part = |part: &str| word.starts_with(part) || word.contains(&format!("_{part}"));
    is_among(FORBIDDEN, word) || (word.contains('_') && SUSPECT_PARTS.into_iter().any(has_part))
}

/// Whether a macro's `##` could join `word` with other words into a name that has one of the
/// [`SUSPECT_PARTS`]. For example, `ub_gr` may be a piece of `sub_group`.
///
/// Every suspect part has an underscore, which one of the joined words must bring. So it is enough
/// to ask whether a piece of `word` that ends in an underscore, here `ub_`, occurs in a suspect
/// part.
fn may_be_pasted_into_a_suspect(word: &str) -> bool {
    let mut up_to_underscores = word.split_inclusive('_').filter(|piece| piece.ends_with('_'));
    up_to_underscores.any(|piece| SUSPECT_PARTS.iter().any(|part| part.contains(piece)))
}

/// Whether `word` is in capitals, as the macros `__OPENCL_VERSION__` and `_FILTERS_H` are, and so
/// is no built-in function. A word that begins with `_Z` does not count, since it may be a
/// function's mangled name.
fn is_a_macros_name(word: &str) -> bool {
    let is_capitals = word.contains(|c: char| c.is_ascii_uppercase())
        && !word.contains(|c: char| c.is_ascii_lowercase());
    is_capitals && !word.starts_with("_Z")
}

/// Whether `word` is in a `list` that is separated by spaces.
fn is_among(list: &str, word: &str) -> bool {
    list.split(' ').any(|listed| listed == word)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comments_and_ordinary_names_rule_no_program_out() {
        let text = "#ifndef _FILTERS_H\n// No barrier or local memory here.\n\
            __kernel void warm_up(__global float *locals) { locals[get_global_id(0)] *= 2; }";
        assert!(!may_see_the_grid(text.as_bytes()));
    }

    #[test]
    fn a_compilers_own_functions_rule_a_program_out_however_they_are_spelled() {
        for text in [
            "__builtin_amdgcn_workgroup_id_x()",
            "CAT(__nv, vm_read_ptx_sreg_ctaid_x)()",
            "CAT(_, _asm__)",
            "_Z15get_global_sizej(0)",
            "get_group\\\n_id(0)",
            "intel_sub_group_shuffle(x, 1)",
            "#define CAT(a, b) a##b\nCAT(w, ork_group_any)(x)",
            "#define SUM(kind) kind##_group_reduce_add\nSUM(work)(x)",
        ] {
            assert!(may_see_the_grid(text.as_bytes()), "{text}");
        }
    }
}
