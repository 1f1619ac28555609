//! No text makes the configuration reader panic, and every refusal can be printed.
#![no_main]

libfuzzer_sys::fuzz_target!(|text: &str| {
    if let Err(errors) = gannet_config::Draft::from_text(text).and_then(gannet_config::Draft::finish) {
        assert!(!errors.to_string().is_empty());
    }
});
