//! Who may connect, and to which account. Internal to gannet, with no stable API.
