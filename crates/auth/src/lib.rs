//! Who may connect, to which account, and with what rights. Internal to gannet, with no stable API.
//!
//! Nothing here does I/O or waits. A bcrypt comparison is handed back as a [`SlowCheck`], for the caller to
//! run where it blocks no one.

mod applicant;
mod authenticator;
mod authority;
mod identity;
mod rights;
mod secret;
mod signer;

use gannet_config::{GLOBAL_ACCOUNT, User};

pub use applicant::{Applicant, Arrival, Credentials, Nonce, shown_nkey};
pub use authenticator::Authenticator;
pub use authority::{Authority, Introduction, Petition};
pub use identity::{Denial, Identity, JwtFacts, Principal, Rejection};
pub use rights::{Access, Rights};
pub use secret::{SlowCheck, Verdict, is_bcrypt};
pub use signer::{BadCredentials, Signer};

/// Judges a peer's login by the cluster's, which lets everyone in if it has no name.
pub fn check_route_login(wanted: &User, user: &str, password: &str) -> Verdict {
    let peer = Identity::new(GLOBAL_ACCOUNT, Principal::Anonymous);
    let on_match = match () {
        () if wanted.name.is_empty() => return Verdict::Known(Ok(peer)),
        () if user == wanted.name => Ok(peer),
        () => Err(Denial::UnknownUser(user.into())),
    };
    secret::compare(&wanted.password, password, on_match, Denial::WrongPassword(user.into()))
}
