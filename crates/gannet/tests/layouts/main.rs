//! What is stored, or sent between servers, is mostly encoded by position: a field or a variant has no name
//! there. Such a type cannot change unnoticed, since `released.txt` has the declaration of each.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use quote::ToTokens;
use syn::{Attribute, Fields, Item, Visibility};

/// Crates, each with a place in its sources. Of the API's types, the configurations are stored.
const SOURCES: [(&str, &str); 7] = [
    ("store", ""),
    ("replica", ""),
    ("stream", ""),
    ("jetstream", ""),
    ("mqtt", ""),
    ("schema", "stream"),
    ("schema", "consumer"),
];

fn keep_serde(attributes: &mut Vec<Attribute>) {
    attributes.retain(|attribute| attribute.path().is_ident("serde"));
}

fn strip(fields: &mut Fields) {
    for field in fields {
        field.vis = Visibility::Inherited;
        keep_serde(&mut field.attrs);
    }
}

/// The declaration of a type that is both written and read, without what has no bearing on its bytes.
fn layout(mut item: Item) -> Option<String> {
    let (attributes, visibility) = match &mut item {
        Item::Struct(it) => {
            strip(&mut it.fields);
            (&mut it.attrs, &mut it.vis)
        }
        Item::Enum(it) => {
            for variant in &mut it.variants {
                strip(&mut variant.fields);
                keep_serde(&mut variant.attrs);
            }
            (&mut it.attrs, &mut it.vis)
        }
        _ => return None,
    };
    let derives = attributes.iter().filter(|attribute| attribute.path().is_ident("derive"));
    let derived: String = derives.map(|attribute| attribute.to_token_stream().to_string()).collect();
    keep_serde(attributes);
    *visibility = Visibility::Inherited;
    (derived.contains("Serialize") && derived.contains("Deserialize")).then(|| as_line(&item))
}

/// With the spaces of source code, and the same whether or not that was wrapped.
fn as_line(item: &Item) -> String {
    let tight = [" ,", " :", " ;", " <", " >", " (", "< ", "& ", "# "];
    let line = item.to_token_stream().to_string();
    tight.iter().fold(line, |line, spaced| line.replace(spaced, spaced.trim())).replace(", }", " }")
}

fn layouts_in(path: &Path) -> Vec<String> {
    if path.is_dir() {
        fs::read_dir(path).unwrap().flat_map(|entry| layouts_in(&entry.unwrap().path())).collect()
    } else {
        syn::parse_file(&fs::read_to_string(path).unwrap())
            .unwrap()
            .items
            .into_iter()
            .filter_map(layout)
            .collect()
    }
}

#[test]
fn encoded_types_are_as_they_were_released() {
    let of_crate = |(name, place): (&'static str, &str)| {
        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src").join(place);
        layouts_in(&sources).into_iter().map(move |layout| format!("{name}: {layout}"))
    };
    let now: BTreeSet<_> = SOURCES.into_iter().flat_map(of_crate).collect();
    let released: BTreeSet<_> = include_str!("released.txt").lines().map(String::from).collect();
    let gone = released.difference(&now).map(|line| format!("- {line}\n"));
    let changes: String = gone.chain(now.difference(&released).map(|line| format!("+ {line}\n"))).collect();
    assert!(
        changes.is_empty(),
        "{changes}See \"Changing a format\" in docs/storage.md before you edit released.txt"
    );
}
