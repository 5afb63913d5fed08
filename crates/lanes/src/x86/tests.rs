use super::{Kernel, SHA_NI_DISABLED, vector};
use crate::tests::check;

fn check_if_supported(kernel: Kernel) {
    if kernel.is_supported() {
        check(|prefix, messages, digests| kernel.hash_each(prefix, messages, digests));
    } else {
        eprintln!("skipped: this CPU cannot run {kernel:?}");
    }
}

#[test]
fn sha_ni_agrees_with_sha2() {
    check_if_supported(Kernel::ShaNi);
}

#[test]
fn avx2_agrees_with_sha2() {
    check_if_supported(Kernel::Avx2);
}

#[test]
fn avx512_agrees_with_sha2() {
    check_if_supported(Kernel::Avx512);
}

#[test]
#[allow(unsafe_code)]
fn sixteen_lanes_agree_with_sha2_without_avx512() {
    if Kernel::Avx2.is_supported() {
        // SAFETY: `is_supported` found AVX2.
        check(|prefix, messages, digests| unsafe {
            vector::hash_each_avx2::<16>(prefix, messages, digests)
        });
    }
}

#[test]
fn sha_ni_is_chosen_unless_the_build_disables_it() {
    let chosen = Kernel::best_for(100) == Some(Kernel::ShaNi);
    assert_eq!(chosen, Kernel::ShaNi.is_supported() && !SHA_NI_DISABLED);
}
