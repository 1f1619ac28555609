//! An account's `exports` and `imports`.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::super::{Block, Checked, Field, set};
use crate::diagnostic::{Diagnostic, Position};
use crate::syntax::Value;
use crate::{Account, Audience, Export, Import, ImportKind, Latency, LocalName, Responses, Service};

/// Where each export and import of one account stands.
#[derive(Default)]
pub(super) struct Positions {
    exports: Vec<Position>,
    imports: Vec<Position>,
}

#[derive(Default)]
struct ExportDraft {
    stream: Option<String>,
    service: Option<String>,
    accounts: Option<BTreeSet<String>>,
    token_position: usize,
    responses: Option<Responses>,
    threshold: Option<Option<Duration>>,
    latency: Option<Latency>,
    allow_trace: Option<bool>,
}

const EXPORT: Block<ExportDraft> = Block {
    keys: &[
        ("stream", |e, f| set(&mut e.stream, Some(f.text()?.into()))),
        ("service", |e, f| set(&mut e.service, Some(f.text()?.into()))),
        ("accounts", |e, f| {
            set(
                &mut e.accounts,
                Some(f.items()?.map(|name| name.text().map(String::from)).collect::<Checked<_>>()?),
            )
        }),
        ("account_token_position", |e, f| set(&mut e.token_position, f.within(0..=i64::MAX)?)),
        ("response_type response", |e, f| once(&mut e.responses, responses(f)?, f)),
        ("response_threshold threshold response_max_time response_time", |e, f| {
            once(&mut e.threshold, f.duration()?, f)
        }),
        ("latency", |e, f| set(&mut e.latency, Some(latency(f)?))),
        ("allow_trace", |e, f| set(&mut e.allow_trace, Some(f.bool()?))),
    ],
    not_built: "",
};

const LATENCY: Block<Latency> = Block {
    keys: &[
        ("subject", |l, f| set(&mut l.subject, f.text()?.into())),
        ("sampling", |l, f| set(&mut l.sampling, sampling(f)?)),
    ],
    not_built: "",
};

#[derive(Default)]
struct Source {
    account: String,
    subject: String,
}

#[derive(Default)]
struct ImportDraft {
    stream: Option<Source>,
    service: Option<Source>,
    prefix: String,
    to: String,
    share: bool,
    allow_trace: Option<bool>,
}

const IMPORT: Block<ImportDraft> = Block {
    keys: &[
        ("stream", |i, f| SOURCE.read(i.stream.insert(Source::default()), f)),
        ("service", |i, f| SOURCE.read(i.service.insert(Source::default()), f)),
        ("prefix", |i, f| set(&mut i.prefix, f.text()?.into())),
        ("to", |i, f| set(&mut i.to, f.text()?.into())),
        ("share", |i, f| set(&mut i.share, f.bool()?)),
        ("allow_trace", |i, f| set(&mut i.allow_trace, Some(f.bool()?))),
    ],
    not_built: "",
};

const SOURCE: Block<Source> = Block {
    keys: &[
        ("account", |s, f| set(&mut s.account, f.text()?.into())),
        ("subject", |s, f| set(&mut s.subject, f.text()?.into())),
    ],
    not_built: "",
};

fn once<T>(slot: &mut Option<T>, value: T, field: Field) -> Checked<()> {
    match slot.replace(value) {
        Some(_) => {
            Err(field.error(format!("Duplicate {:?}: it is already given under another name", field.key)))
        }
        None => Ok(()),
    }
}

fn responses(field: Field) -> Checked<Responses> {
    match &*field.text()?.to_ascii_lowercase() {
        "singleton" | "single" => Ok(Responses::Singleton),
        "stream" => Ok(Responses::Stream),
        "chunked" | "chunk" => Ok(Responses::Chunked),
        other => {
            Err(field.error(format!("Unknown response type: {other:?}; use singleton, stream or chunked")))
        }
    }
}

/// A subject, or a block.
fn latency(field: Field) -> Checked<Latency> {
    let mut latency = Latency { subject: String::new(), sampling: 100 };
    match field.value() {
        Value::Text(subject) => latency.subject = subject.to_string(),
        Value::Map(_) => LATENCY.read(&mut latency, field)?,
        _ => return Err(field.mismatch("a subject, or a block like { subject: SUBJECT, sampling: 50% }")),
    }
    if latency.subject.is_empty() {
        return Err(field.error("Latency subject required, but missing: say where the results go"));
    }
    Ok(latency)
}

fn sampling(field: Field) -> Checked<u8> {
    if field.text().is_ok_and(|text| text.trim().eq_ignore_ascii_case("headers")) {
        return Ok(0);
    }
    field
        .percent()
        .filter(|&percent| percent > 0)
        .ok_or_else(|| field.must_be("from 1 to 100, such as 50%, or headers"))
}

/// Reads each block of an array, and goes on after a faulty one.
fn each<Draft: Default, T>(
    field: Field,
    keys: &Block<Draft>,
    positions: &mut Vec<Position>,
    finish: impl Fn(Draft, Field) -> Checked<T>,
) -> Checked<Vec<T>> {
    let mut all = Vec::new();
    positions.clear();
    for item in field.items()? {
        let outcome =
            keys.read_whole(item).and_then(|draft| draft.map(|draft| finish(draft, item)).transpose());
        match outcome {
            Ok(Some(one)) => {
                all.push(one);
                positions.push(item.at());
            }
            other => field.report.record(other.map(drop)),
        }
    }
    Ok(all)
}

pub(super) fn exports(account: &mut Account, positions: &mut Positions, field: Field) -> Checked<()> {
    let all = each(field, &EXPORT, &mut positions.exports, |draft, item| export(&account.name, draft, item))?;
    set(&mut account.exports, all)
}

pub(super) fn imports(account: &mut Account, positions: &mut Positions, field: Field) -> Checked<()> {
    let all = each(field, &IMPORT, &mut positions.imports, |draft, item| import(&account.name, draft, item))?;
    set(&mut account.imports, all)
}

fn export(owner: &str, draft: ExportDraft, item: Field) -> Checked<Export> {
    let ExportDraft { stream, service, accounts, token_position, responses, threshold, latency, allow_trace } =
        draft;
    let for_services = [
        ("response", responses.is_some() || threshold.is_some()),
        ("latency", latency.is_some()),
        ("allow_trace", allow_trace.is_some()),
    ];
    let (kind, subject, service) =
        match (stream, service, for_services.iter().find(|(_, is_given)| *is_given)) {
            (Some(subject), None, None) => ("stream", subject, None),
            (Some(_), None, Some((key, _))) => {
                return Err(
                    item.error(format!("Detected {key} directive on non-service: remove it from the stream"))
                );
            }
            (None, Some(subject), _) => {
                let service = Service {
                    responses: responses.unwrap_or(Responses::Singleton),
                    response_threshold: threshold.flatten().unwrap_or(Service::default().response_threshold),
                    latency,
                    allow_trace: allow_trace.unwrap_or_default(),
                };
                ("service", subject, Some(service))
            }
            _ => return Err(item.error("an export needs either stream: SUBJECT or service: SUBJECT")),
        };
    match &accounts {
        Some(_) if token_position > 0 => item.warn("accounts has no effect beside account_token_position"),
        Some(names) if names.is_empty() => {
            item.warn("an export with an empty list of accounts is open to all")
        }
        _ => {}
    }
    let audience = match accounts {
        _ if token_position > 0 => Audience::TokenPosition(token_position),
        Some(names) if !names.is_empty() => Audience::Accounts(names),
        _ => Audience::Public,
    };
    Export::new(owner, &subject, audience, service)
        .map_err(|why| item.error(format!("Error adding {kind} export {subject:?}: {why}")))
}

fn import(importer: &str, draft: ImportDraft, item: Field) -> Checked<Import> {
    let ImportDraft { stream, service, prefix, to, share, allow_trace } = draft;
    let (word, source, kind) = match (stream, service) {
        (Some(source), None) => {
            ("stream", source, ImportKind::Stream { allow_trace: allow_trace.unwrap_or_default() })
        }
        (None, Some(_)) if allow_trace.is_some() => {
            return Err(
                item.error("Detected allow_trace directive on a non-stream: put it in the service's export")
            );
        }
        (None, Some(source)) => ("service", source, ImportKind::Service { share }),
        _ => {
            return Err(item
                .error("an import needs either stream or service, as { account: NAME, subject: SUBJECT }"));
        }
    };
    if source.account.is_empty() || source.subject.is_empty() {
        return Err(item.error(format!("Expect an account name and a subject in {word} {{ }}")));
    }
    let name = match kind {
        ImportKind::Stream { .. } if !prefix.is_empty() && !to.is_empty() => {
            return Err(item.error("Stream import can not have a 'prefix' and a 'to' property: keep one"));
        }
        ImportKind::Stream { .. } if !prefix.is_empty() => LocalName::Prefix(&prefix),
        _ => LocalName::Subject(&to),
    };
    match kind {
        ImportKind::Stream { .. } if share => item.warn("share has no effect on a stream import"),
        ImportKind::Service { .. } if !prefix.is_empty() => {
            item.warn("prefix has no effect on a service import: use to")
        }
        _ => {}
    }
    Import::new(importer, &source.account, kind, &source.subject, name)
        .map_err(|why| item.error(format!("Error adding {word} import {:?}: {why}", source.subject)))
}

fn kind_of(is_service: bool) -> &'static str {
    if is_service { "service" } else { "stream" }
}

/// Checks what the accounts say of each other. `positions` goes by the accounts' names.
pub(super) fn check(accounts: &[Account], positions: &[(String, Positions)]) -> Vec<Diagnostic> {
    let by_name: HashMap<_, _> = accounts.iter().map(|account| (&*account.name, account)).collect();
    let mut faults = Vec::new();
    for (name, positions) in positions {
        let account = by_name[&**name];
        for (export, at) in account.exports.iter().zip(&positions.exports) {
            faults.extend(check_export(export, &by_name).err().map(|why| Diagnostic::new(Some(at), why)));
        }
        let mut earlier = HashMap::new();
        for (import, at) in account.imports.iter().zip(&positions.imports) {
            let twin = earlier.insert(import.identity(), import);
            faults.extend(
                check_import(name, import, twin, &by_name).err().map(|why| Diagnostic::new(Some(at), why)),
            );
        }
    }
    faults
}

fn check_export(export: &Export, accounts: &HashMap<&str, &Account>) -> Result<(), String> {
    let kind = kind_of(export.service.is_some());
    if let Audience::Accounts(names) = &export.audience
        && let Some(unknown) = names.iter().find(|name| !accounts.contains_key(name.as_str()))
    {
        return Err(format!("{unknown:?} account not defined for {kind} export: add it to accounts"));
    }
    Ok(())
}

fn check_import(
    importer: &str,
    import: &Import,
    twin: Option<&Import>,
    accounts: &HashMap<&str, &Account>,
) -> Result<(), String> {
    let (kind, subject, from) = (kind_of(import.is_service()), import.subjects.remote(), &import.account);
    let Some(exporter) = accounts.get(&**from) else {
        return Err(format!("{from:?} account not defined for {kind} import: add it to accounts"));
    };
    let why = match twin {
        Some(twin) if import.is_service() => {
            return Err(format!(
                "Duplicate service import subject {:?}, previously used in import for account {from:?}, subject {:?}",
                import.subjects.local(),
                twin.subjects.remote()
            ));
        }
        Some(_) => "stream import already exists".into(),
        None if exporter.export_for(importer, import).is_none() => {
            format!(
                "{kind} import not authorized: {from:?} has no {kind} export that covers it and admits {importer:?}"
            )
        }
        None if import
            .closes_a_cycle(importer, |name| accounts.get(name).map(|account| &account.imports)) =>
        {
            format!("import forms a cycle: it leads from {from:?} back to {importer:?}")
        }
        None => return Ok(()),
    };
    Err(format!("Error adding {kind} import {subject:?}: {why}"))
}
