//! No transform and no subject cause a panic, and a result is bounded and has no empty token.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: (&str, &str, &[u8])| {
    let (source, destination, subject) = input;
    let mut out = Vec::new();
    match gannet_subject::Transform::new(source, destination) {
        Ok(transform) if transform.apply(subject, &mut out) => {
            assert!(gannet_subject::tokens(&out).all(|token| !token.is_empty()));
            assert!(out.len() <= destination.len() + 34 * subject.len());
        }
        Ok(_) => assert!(out.is_empty()),
        Err(error) => assert!(!error.to_string().is_empty()),
    }
});
