use futures_util::StreamExt;
use gannet::{Config, Server};

#[tokio::test]
async fn an_embedded_server_serves_a_client_until_its_shutdown() {
    let server = Server::start("listen: 127.0.0.1:-1".parse().unwrap()).await.unwrap();
    let client = async_nats::connect(server.client_addr().to_string()).await.unwrap();
    let mut subscription = client.subscribe("greet").await.unwrap();
    client.publish("greet", "hello".into()).await.unwrap();
    assert_eq!(subscription.next().await.unwrap().payload, "hello");

    let same_port: Config = format!("listen: {}", server.client_addr()).parse().unwrap();
    let error = Server::start(same_port).await.unwrap_err();
    assert!(error.to_string().contains("already in use"), "{error}");
    // From another task, since a program may hold the server anywhere.
    tokio::spawn(server.shutdown()).await.unwrap();
    let is_gone = async || client.connection_state() != async_nats::connection::State::Connected;
    gannet_testkit::wait_until_async("the client to notice", is_gone).await;
}

#[test]
fn an_embedded_configuration_refuses_what_would_be_ignored() {
    for (text, expected) in [("log_file: a", "the program's logger"), ("include a", "only a file")] {
        let error = text.parse::<Config>().unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
    }
    assert!(Config::from_file("no-such.conf").unwrap_err().to_string().contains("no-such.conf"));
}
