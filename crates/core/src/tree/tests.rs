use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use rs_merkle::MerkleTree;

use super::{
    prove::{Rfc6962, TILE},
    *,
};

fn leaves(size: u64) -> Vec<Hash> {
    (0..size).map(|n| leaf_hash(&n.to_be_bytes())).collect()
}

fn root(leaves: &[Hash]) -> Hash {
    let mut frontier = Frontier::default();
    leaves.iter().for_each(|leaf| frontier.push(*leaf));
    frontier.root()
}

fn prove(prover: Result<Prover, ProofError>, leaves: &[Hash]) -> Vec<Hash> {
    let mut prover = prover.unwrap();
    leaves.iter().for_each(|leaf| prover.push(*leaf));
    prover.finish().unwrap()
}

/// The proof with each hash changed, with a hash more, and with a hash less.
fn spoiled(proof: &[Hash]) -> Vec<Vec<Hash>> {
    let mut all = vec![[proof, &[Hash::default()]].concat()];
    for at in 0..proof.len() {
        let mut changed = proof.to_vec();
        changed[at].0[0] ^= 1;
        all.push(changed);
    }
    all.extend(proof.split_last().map(|(_, shorter)| shorter.to_vec()));
    all
}

#[test]
fn every_proof_in_small_trees_holds_and_no_spoiled_one_does() {
    let all = leaves(66);
    let roots: Vec<Hash> = (0..=all.len()).map(|size| root(&all[..size])).collect();
    for (size, &top) in (0..).zip(&roots) {
        for (index, &leaf) in (0..size).zip(&all) {
            let proof = prove(Prover::inclusion(index, size), &all);
            assert_eq!(check_inclusion(&proof, index, leaf, size, top), Ok(()));
            assert!(check_inclusion(&proof, index ^ 1, leaf, size, top).is_err());
            for bad in spoiled(&proof) {
                assert!(check_inclusion(&bad, index, leaf, size, top).is_err());
            }
        }
        for (old_size, &old) in (0..=size).zip(&roots) {
            let proof = prove(Prover::consistency(old_size, size), &all);
            assert_eq!(check_consistency(&proof, old_size, old, size, top), Ok(()));
            assert!(check_consistency(&proof, old_size, Hash::default(), size, top).is_err());
            let other_root = check_consistency(&proof, old_size, old, size, Hash::default());
            assert_eq!(other_root.is_ok(), old_size == 0 && size > 0);
            for bad in spoiled(&proof) {
                assert!(check_consistency(&bad, old_size, old, size, top).is_err());
            }
        }
    }
}

#[test]
fn impossible_requests_are_errors() {
    let zero = Hash::default();
    assert_eq!(Prover::inclusion(3, 3).unwrap_err(), ProofError::Range);
    assert_eq!(Prover::consistency(4, 3).unwrap_err(), ProofError::Range);
    assert_eq!(
        Prover::inclusion(u64::MAX - 1, u64::MAX).unwrap().finish(),
        Err(ProofError::MissingLeaves)
    );
    assert_eq!(
        check_inclusion(&[], 0, zero, u64::MAX, zero),
        Err(ProofError::Length)
    );
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 48, rng_seed: RngSeed::Fixed(2), ..ProptestConfig::default() })]

    #[test]
    fn roots_and_tiled_proofs_match_rs_merkle_over_the_whole_tree(size in 1..5 * TILE, at: Index) {
        let all = leaves(size);
        let index = at.index(all.len());
        let whole = MerkleTree::<Rfc6962>::from_leaves(&all.iter().map(|leaf| leaf.0).collect::<Vec<_>>());
        prop_assert_eq!(whole.root(), Some(root(&all).0));

        let proof = prove(Prover::inclusion(index as u64, size), &all);
        let expected: Vec<Hash> = whole.proof(&[index]).proof_hashes().iter().copied().map(Hash).collect();
        prop_assert_eq!(&proof, &expected);
        prop_assert_eq!(check_inclusion(&proof, index as u64, all[index], size, root(&all)), Ok(()));

        let proof = prove(Prover::consistency(index as u64, size), &all);
        prop_assert_eq!(check_consistency(&proof, index as u64, root(&all[..index]), size, root(&all)), Ok(()));
    }
}

#[test]
fn a_consistency_proof_is_the_same_from_any_frontier_before_the_old_size() {
    let leaves = Vec::from_iter((0..40u8).map(|leaf| leaf_hash(&[leaf])));
    let prove = |mut prover: Prover, from: u64| {
        leaves[from as usize..]
            .iter()
            .for_each(|leaf| prover.push(*leaf));
        prover.finish().unwrap()
    };
    let mut known = Frontier::default();
    for (from, leaf) in (0..).zip(&leaves) {
        for (old, size) in (from..40).flat_map(|old| (old..40).map(move |size| (old, size))) {
            let resumed = Prover::consistency_after(&known, old, size).unwrap();
            assert_eq!(
                prove(resumed, from),
                prove(Prover::consistency(old, size).unwrap(), 0)
            );
        }
        known.push(*leaf);
        assert!(Prover::consistency_after(&known, from, 40).is_none());
    }
}
