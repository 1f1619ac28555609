//! No token panics its reader, nor do any claims that a stranger has signed with a key of its own.
#![no_main]

use base64::prelude::{BASE64_URL_SAFE_NO_PAD as BASE64, Engine};
use gannet_jwt::{Account, Activation, Claims, User, undecorate};
use nkeys::{KeyPair, KeyPairType};

fn sign(kind: &str, subject: KeyPairType, fields: &str) -> String {
    let key = |kind| KeyPair::new_from_raw(kind, [7; 32]).unwrap();
    let (issuer, subject) = (key(KeyPairType::Account), key(subject).public_key());
    let claims = format!(
        r#"{{"iss":"{}","sub":"{subject}","nats":{{"type":"{kind}","version":2,{fields}}}}}"#,
        issuer.public_key()
    );
    let signed =
        format!("{}.{}", BASE64.encode(r#"{"typ":"JWT","alg":"ed25519-nkey"}"#), BASE64.encode(claims));
    format!("{signed}.{}", BASE64.encode(issuer.sign(signed.as_bytes()).unwrap()))
}

libfuzzer_sys::fuzz_target!(|text: &str| {
    _ = Claims::<Activation>::decode(undecorate(text));
    _ = gannet_auth::Signer::from_creds(text);
    let user = Claims::<User>::decode(&sign("user", KeyPairType::User, text)).unwrap_or_default();
    _ = (user.validate(), user.nats.rights.closing_time(Default::default()));
    if let Ok(account) = Claims::<Account>::decode(&sign("account", KeyPairType::Account, text)) {
        _ = account.validate();
        account.nats.signing_keys.values().flatten().for_each(|scope| drop(scope.rights(&user, &account)));
    }
});
