//! Accounts, subscriptions, delivery and client connections. Internal to gannet, with no stable API.
