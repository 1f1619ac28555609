//! Health checks.

use super::Listings;
use crate::context::Context;
use crate::{Scope, Trouble};

pub(crate) fn check_health(
    context: &Context,
    listings: &Listings,
    scope: Scope,
    answer: impl FnOnce(Vec<Trouble>) + Send + 'static,
) {
    let store = context.disk.fault().map(|fault| Trouble::Store(format!("JetStream {fault}")));
    let troubles: Vec<_> = store
        .into_iter()
        .chain(context.troubles.lock().values().filter(|trouble| scope.includes(trouble)).cloned())
        .collect();
    let Some(account) = scope.account.filter(|_| troubles.is_empty()) else { return answer(troubles) };
    if context.tenant(&account).is_none() {
        return answer(vec![Trouble::AccountNotFound]);
    }
    match (scope.stream.map(|name| listings.get(&account, &name)), scope.consumer) {
        (Some(None), _) => answer(vec![Trouble::StreamNotFound]),
        (Some(Some(listing)), Some(consumer)) => context.inspect(listing.group, move |stream| {
            let exists = stream.consumer_configs().any(|config| config.name == consumer);
            answer(if exists { Vec::new() } else { vec![Trouble::ConsumerNotFound] });
        }),
        _ => answer(Vec::new()),
    }
}
