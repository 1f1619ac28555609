//! Taking up a changed configuration. All that can fail comes first, so a failure changes nothing.

use std::sync::Arc;

use gannet_config::Options;

use super::{Server, fixed, ports};
use crate::Error;
use crate::process_files::write_pid_file;

impl Server {
    pub(crate) async fn reload(&mut self, mut new: Options) -> Result<(), Error> {
        let old = self.router.options();
        ports::keep_chosen(&mut new, &old);
        let changed = fixed::changes(&old, &new);
        if !changed.is_empty() {
            return Err(Error::new(format!(
                "config reload not supported for {}. Put that back and reload again, or restart the server",
                changed.join(", ")
            )));
        }
        self.trust.check_reload(&new).map_err(Error::new)?;
        let certificates = self.router.keyring().load(&new).await.map_err(Error::new)?;
        if new.pid_file != old.pid_file {
            new.pid_file.as_deref().map(write_pid_file).transpose()?;
        }
        if self.jetstream.is_none() {
            self.start_jetstream(&new).await?;
            self.follow_leaves();
            if self.mqtt.is_none() {
                self.start_mqtt(&new, None).await;
            }
        }

        let new = Arc::new(new);
        self.router.keyring().install(certificates);
        self.router.set_options(new.clone());
        self.router.reload_accounts(&new);
        self.trust.reload(old.clone()).await;
        self.jetstream.iter().for_each(|jetstream| jetstream.reload(&new));
        self.mqtt.iter().for_each(|mqtt| mqtt.reload(&new));
        self.router.accounts_settled().await;
        self.router.reload_logins(&new).done().await;
        self.reload_links(&new);
        if new.jetstream.is_none() {
            // Without a block of its own, MQTT runs only to keep leaves' state in this JetStream.
            if let Some(mqtt) = self.mqtt.take_if(|_| new.mqtt.is_none()) {
                mqtt.shutdown().await;
                self.mqtt_taps = mqtt.take_taps();
            }
            self.stop_jetstream().await;
        }
        if new.ports_file_dir != old.ports_file_dir {
            self.ports_file = None;
            self.write_ports_file(&new);
        }
        self.monitor.note_reload();
        Ok(())
    }
}
