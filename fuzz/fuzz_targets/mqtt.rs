//! No packet, header block or subject makes its reader panic, and what a client publishes comes back unchanged.
#![no_main]

use gannet_mqtt::headers::{self, Block, Marks};
use gannet_mqtt::packet::{self, Frame, Packet, Property, PropertyList, Publish, Version};
use gannet_mqtt::{sparkplug, topic};
use gannet_wire::Message;

fn properties_of(message: Message<'_>) -> Vec<u8> {
    let mut list = PropertyList::default();
    headers::add_to_properties(message, &Marks::read(message.headers), &mut list);
    list.0
}

fn check(publish: Publish<'_>) {
    let (mut subject, mut topic, mut headers) = (Vec::new(), Vec::new(), Vec::new());
    if topic::to_subject(publish.topic, &mut subject).is_ok() {
        assert!(gannet_subject::is_valid_subject(&subject) && topic::to_topic(&subject, &mut topic));
        assert_eq!(topic, publish.topic.as_bytes());
    }
    let is_passed_on =
        |property| matches!(property, Property::User | Property::ContentType | Property::Correlation);
    if publish.properties.iter().all(|(property, _)| is_passed_on(property)) {
        let mut sent = PropertyList::default();
        publish.properties.iter().for_each(|(property, value)| sent.add(property, value));
        Block::new(&mut headers).add_properties(publish.properties).finish();
        assert_eq!(properties_of(Message { headers: &headers, ..Message::default() }), sent.0);
    }
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    if let Ok(Some(frame)) = Frame::read(input) {
        // The declared length is left out, or few inputs would be whole packets.
        let body = &input[2..];
        packet::parse_connect(body, &mut None).into_iter().flat_map(|connect| connect.will).for_each(check);
        for version in [Version::V3, Version::V5] {
            match packet::parse(frame, body, version) {
                Ok(Packet::Publish(publish)) => check(publish),
                Ok(Packet::Subscribe { filters, .. }) => {
                    for filter in filters.iter().flat_map(|(text, _)| topic::Filter::new(text)) {
                        assert!(
                            filter.subjects().all(|each| gannet_subject::is_valid_filter(each.as_bytes()))
                        );
                    }
                }
                _ => {}
            }
        }
    }
    properties_of(Message { headers: input, reply: input, ..Message::default() });
    sparkplug::with_timestamp(input, 1);
});
