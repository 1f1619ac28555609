//! The server's and the accounts' `jetstream` blocks.

use super::{Block, Checked, Field, set, set_some};
use crate::draft::{Draft, Setting};
use crate::syntax::Value;
use crate::{AccountJetStreamLimits, BatchLimits, Cipher, JetStreamLimits, SyncInterval, TierLimits, Tiers};

pub(super) const JETSTREAM: Block<Draft> = Block {
    keys: &[
        ("enabled enable", |d, f| set(&mut d.jetstream_enabled, f.bool()?)),
        ("store_dir store storedir", store_dir),
        ("max_memory_store max_mem_store max_mem", |d, f| {
            set(&mut d.jetstream.max_memory_store, f.storage_size()?)
        }),
        ("max_file_store max_file", |d, f| set(&mut d.jetstream.max_file_store, f.storage_size()?)),
        ("strict", |d, f| set(&mut d.jetstream.strict, f.bool()?)),
        ("sync_interval sync", |d, f| set(&mut d.jetstream.sync_interval, sync_interval(f)?)),
        ("domain", |d, f| set(&mut d.jetstream.domain, domain(f)?)),
        ("unique_tag", |d, f| {
            set(
                &mut d.jetstream.unique_tag,
                f.optional_text::<&str>()?.map(|prefix| prefix.trim().to_lowercase()),
            )
        }),
        ("max_buffered_msgs", |d, f| set_some(&mut d.jetstream.max_buffered_msgs, f.positive_limit()?)),
        ("max_buffered_size", |d, f| {
            set_some(&mut d.jetstream.max_buffered_size, f.storage_size()?.filter(|size| *size > 0))
        }),
        ("request_queue_limit", |d, f| set_some(&mut d.jetstream.request_queue_limit, f.positive_limit()?)),
        ("info_queue_limit", |d, f| set(&mut d.info_queue_limit, f.positive_limit()?)),
        ("key ek encryption_key", |d, f| set(&mut d.key, f.optional_text()?)),
        ("prev_key prev_ek prev_encryption_key", |d, f| {
            d.mark(Setting::PreviousKey, f.at());
            set(&mut d.previous_key, f.optional_text()?)
        }),
        ("cipher", |d, f| set(&mut d.cipher, cipher(f)?)),
        ("limits", |d, f| LIMITS.read(&mut d.jetstream.limits, f)),
        ("max_cache", |d, f| {
            set(&mut d.jetstream.max_cache, f.storage_size()?.ok_or_else(|| f.must_be("0 or more bytes"))?)
        }),
        ("stream_threads", |d, f| {
            d.mark(Setting::StreamThreads, f.at());
            set(&mut d.jetstream.stream_threads, Some(f.within(1..=64)?))
        }),
        ("max_concurrent_io", |d, f| set(&mut d.jetstream.max_concurrent_io, f.within(4..=8192)?)),
        ("max_outstanding_catchup", |d, f| {
            set_some(&mut d.jetstream.max_outstanding_catchup, f.storage_size()?.filter(|size| *size > 0))
        }),
        ("extension_hint", |_, f| extension_hint(f)),
    ],
    not_built: "tpm meta_compact meta_compact_size meta_compact_sync",
};

/// A leaf never joins its hub's JetStream cluster, which is what `no_extend` asks for.
fn extension_hint(field: Field) -> Checked<()> {
    match &*field.text()?.to_ascii_lowercase() {
        "no_extend" | "" => Ok(()),
        "will_extend" => Err(field.error(
            "\"extension_hint: will_extend\" is not built yet in gannet: a leaf cannot join its hub's JetStream. \
             Remove it, and give each side its own domain, or on a server without JetStream set default_js_domain",
        )),
        _ => Err(field.must_be("no_extend or will_extend")),
    }
}

pub(super) const LIMITS: Block<JetStreamLimits> = Block {
    keys: &[
        ("default_max_consumers", |l, f| match f.integer()? {
            0 => Ok(()),
            _ => set(&mut l.default_max_consumers, f.limit()?),
        }),
        ("max_ack_pending", |l, f| set(&mut l.max_ack_pending, f.positive_limit()?)),
        ("max_request_batch", |l, f| set(&mut l.max_request_batch, f.positive_limit()?)),
        ("max_ha_assets", |l, f| set(&mut l.max_ha_assets, f.positive_limit()?)),
        ("duplicate_window", |l, f| set(&mut l.duplicate_window, f.duration()?)),
        ("batch", |l, f| BATCH.read(&mut l.batch, f)),
    ],
    not_built: "",
};

pub(super) const BATCH: Block<BatchLimits> = Block {
    keys: &[
        ("max_inflight_per_stream", |l, f| {
            set_some(&mut l.max_inflight_per_stream, f.positive_limit()?)?;
            set_some(&mut l.max_fast_inflight_per_stream, f.positive_limit()?)
        }),
        ("max_inflight_total", |l, f| {
            set_some(&mut l.max_inflight_total, f.positive_limit()?)?;
            set_some(&mut l.max_fast_inflight_total, f.positive_limit()?)
        }),
        ("max_msgs", |l, f| set_some(&mut l.max_msgs, f.positive_limit()?)),
        ("timeout", |l, f| set_some(&mut l.timeout, f.duration()?)),
    ],
    not_built: "",
};

/// An account's block as it is read.
#[derive(Default)]
pub(super) struct AccountDraft {
    limits: TierLimits,
    owns_cluster_traffic: bool,
}

pub(super) const ACCOUNT: Block<AccountDraft> = Block {
    keys: &[
        ("max_memory max_mem mem memory", |a, f| set(&mut a.limits.max_memory, f.storage_size()?)),
        ("max_store max_file max_disk store disk", |a, f| set(&mut a.limits.max_store, f.storage_size()?)),
        ("max_streams streams", |a, f| set(&mut a.limits.max_streams, f.positive_limit()?)),
        ("max_consumers consumers", |a, f| set(&mut a.limits.max_consumers, f.positive_limit()?)),
        ("max_ack_pending", |a, f| set(&mut a.limits.max_ack_pending, f.positive_limit()?)),
        ("max_bytes_required max_stream_bytes max_bytes", |a, f| {
            set(&mut a.limits.max_bytes_required, f.bool()?)
        }),
        ("mem_max_stream_bytes memory_max_stream_bytes", |a, f| {
            set(&mut a.limits.mem_max_stream_bytes, f.positive_limit()?)
        }),
        ("disk_max_stream_bytes store_max_stream_bytes", |a, f| {
            set(&mut a.limits.disk_max_stream_bytes, f.positive_limit()?)
        }),
        ("cluster_traffic", |a, f| match f.text()? {
            "system" | "" => set(&mut a.owns_cluster_traffic, false),
            "owner" => set(&mut a.owns_cluster_traffic, true),
            _ => Err(f.must_be("system or owner")),
        }),
    ],
    not_built: "",
};

/// Whether the value switches JetStream on, as a block does.
fn is_enabled(field: Field) -> Checked<bool> {
    const WANTED: &str = "enabled, disabled, a boolean or a block in { }";
    match field.value() {
        Value::Map(_) => Ok(true),
        Value::Bool(enabled) => Ok(*enabled),
        Value::Text(text) => match text.to_ascii_lowercase().as_str() {
            "enabled" | "enable" => Ok(true),
            "disabled" | "disable" => Ok(false),
            _ => Err(field.must_be(WANTED)),
        },
        _ => Err(field.mismatch(WANTED)),
    }
}

pub(super) fn server(draft: &mut Draft, field: Field) -> Checked<()> {
    draft.jetstream_enabled = is_enabled(field)?;
    if let Value::Map(_) = field.value() {
        JETSTREAM.read(draft, field)?;
    }
    Ok(())
}

pub(super) fn account(field: Field) -> Checked<Option<AccountJetStreamLimits>> {
    let mut read = AccountDraft::default();
    if let Value::Map(_) = field.value() {
        ACCOUNT.read(&mut read, field)?;
    }
    let AccountDraft { limits, owns_cluster_traffic } = read;
    Ok(is_enabled(field)?
        .then_some(AccountJetStreamLimits { tiers: Tiers::Flat(limits), owns_cluster_traffic }))
}

pub(super) fn store_dir(draft: &mut Draft, field: Field) -> Checked<()> {
    if draft.store_dir.is_some() {
        return Err(field.error("Duplicate 'store_dir' configuration: keep one"));
    }
    set(&mut draft.store_dir, field.path()?)
}

fn sync_interval(field: Field) -> Checked<SyncInterval> {
    if field.text().is_ok_and(|text| text.eq_ignore_ascii_case("always")) {
        return Ok(SyncInterval::Always);
    }
    let interval =
        field.interval().map_err(|_| field.must_be("always, or a duration in quotes such as \"2m\""))?;
    Ok(interval.map_or(SyncInterval::Always, SyncInterval::Every))
}

fn cipher(field: Field) -> Checked<Cipher> {
    match field.text()?.to_ascii_lowercase().as_str() {
        "chacha" | "chachapoly" => Ok(Cipher::ChaCha),
        "aes" => Ok(Cipher::Aes),
        _ => Err(field.error("Unknown cipher type: use chacha or aes")),
    }
}

pub(super) fn domain(field: Field) -> Checked<Option<String>> {
    if field.text()?.contains(|c: char| c.is_whitespace() || c.is_control() || ".*>".contains(c)) {
        return Err(field.must_be("a name without spaces, '.', '*' or '>'"));
    }
    if ["ACK", "FC", "SNAPSHOT", "EVENT"].contains(&field.text()?) {
        return Err(field.must_be("another name: JetStream's own subjects use ACK, FC, SNAPSHOT and EVENT"));
    }
    field.optional_text()
}
