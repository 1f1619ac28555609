//! Creds files.

use gannet_auth::Signer;
use nkeys::KeyPair;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(7), ..ProptestConfig::default() })]

    #[test]
    fn the_jwt_and_the_seed_are_found_whatever_surrounds_them(
        gaps in prop::array::uniform3("[ \t\r\n\u{feff}]{1,3}([-*#a-zA-Z é]{0,30}[\r\n]{1,2}){0,3}"),
        raw in any::<[u8; 32]>(),
    ) {
        let key = KeyPair::new_from_raw(nkeys::KeyPairType::User, raw).unwrap();
        let ([before, between, after], seed) = (gaps, key.seed().unwrap());
        let file = format!("{before}eyJ0.e30.c2ln{between}{seed}{after}");
        let (jwt, signer) = Signer::from_creds(&file).unwrap();
        prop_assert_eq!((jwt, signer.public_key()), ("eyJ0.e30.c2ln", key.public_key()));
    }

    #[test]
    fn other_text_in_place_of_a_seed_is_refused(word in "S[UA]\\PC{0,70}") {
        let file = format!("eyJ0.e30.c2ln\n{word}");
        prop_assert!(Signer::from_creds(&file).is_err());
    }
}
