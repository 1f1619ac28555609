//! The logins of the configuration.

mod leaves;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gannet_config::{
    ConnectionType, GLOBAL_ACCOUNT, ListenerLogin, Options, Permissions, Secret, TlsOptions, User,
};
use nkeys::KeyPair;

use crate::secret::{compare, is_whole_hash};
use crate::{Applicant, Denial, Identity, Principal, Rights, Verdict, is_bcrypt, shown_nkey};
use leaves::LeafLogins;

/// No more of an unknown user's name is logged.
const LONGEST_LOGGED_NAME: usize = 256;

/// A user of `authorization` or of an account.
struct Member {
    password: Secret,
    connection_types: Vec<ConnectionType>,
    proxy_required: bool,
    identity: Identity,
}

impl Member {
    fn may_use(&self, way: ConnectionType) -> bool {
        self.connection_types.is_empty() || self.connection_types.contains(&way)
    }

    fn check_way(&self, way: ConnectionType, is_proxied: bool) -> Result<(), Denial> {
        match () {
            () if !self.may_use(way) => Err(Denial::ConnectionType(way)),
            () if self.proxy_required && !is_proxied => Err(Denial::ProxyRequired),
            () => Ok(()),
        }
    }
}

/// What is particular to one listener.
struct Door {
    login: ListenerLogin,
    /// A client without credentials gets into the global account, although there are users.
    admits_strangers: bool,
    maps_certificates: bool,
}

impl Door {
    fn new(own: Option<&ListenerLogin>, tls: Option<&TlsOptions>, options: &Options) -> Self {
        let overrides = |own: &&ListenerLogin| {
            !own.user.name.is_empty() || own.token.is_some() || own.no_auth_user.is_some()
        };
        let (timeout, own) = (own.and_then(|own| own.timeout), own.filter(overrides));
        let login = own.cloned().unwrap_or_else(|| ListenerLogin {
            user: options.authorization.user.clone().unwrap_or_default(),
            token: options.authorization.token.clone(),
            timeout,
            no_auth_user: options.no_auth_user.clone(),
        });
        let admits_strangers = own.is_none() && guards_only_the_system_account(options);
        Self { login, admits_strangers, maps_certificates: tls.is_some_and(|tls| tls.map) }
    }
}

/// The configured logins.
pub struct Authenticator {
    users: BTreeMap<String, Member>,
    nkeys: BTreeMap<String, Member>,
    nats: Door,
    websocket: Door,
    mqtt: Door,
    leaf: Door,
    leaf_over_websocket: Door,
    leaves: LeafLogins,
    /// The ways to connect on which a certificate names the user.
    mapped_ways: Vec<ConnectionType>,
    proxies: Vec<KeyPair>,
    /// For a token or a single user.
    proxy_required: bool,
    /// An operator or a callout is configured.
    needs_authority: bool,
    /// A user's hash, for [`Case::disguise`].
    decoy: Option<Secret>,
}

impl Authenticator {
    /// Collects the users of all accounts, and what each listener asks for.
    pub fn new(options: &Options) -> Self {
        let Options { authorization, accounts, .. } = options;
        let (mut users, mut nkeys) = (BTreeMap::new(), BTreeMap::new());
        let global = (GLOBAL_ACCOUNT, &authorization.users, &authorization.default_permissions);
        let others = accounts.iter().map(|each| (&*each.name, &each.users, &each.default_permissions));
        let compile = |given: &Option<Permissions>| given.clone().map(|given| Arc::new(Rights::new(given)));
        for (account, members, default_permissions) in others.chain([global]) {
            let usual_rights = compile(default_permissions);
            for User { name, is_nkey, password, permissions, connection_types, proxy_required } in members {
                let (table, principal) = match is_nkey {
                    true => (&mut nkeys, Principal::Nkey(name.clone())),
                    false => (&mut users, Principal::User(name.clone())),
                };
                let rights = compile(permissions).or_else(|| usual_rights.clone());
                let member = Member {
                    password: password.clone(),
                    connection_types: connection_types.clone(),
                    proxy_required: *proxy_required,
                    identity: Identity { rights, ..Identity::new(account, principal) },
                };
                table.insert(name.clone(), member);
            }
        }
        let mqtt = options.mqtt.as_ref();
        let websocket = options.transport.websocket.as_ref();
        let websocket_tls = websocket.and_then(|websocket| websocket.tls.as_ref());
        let nats = Door::new(None, options.tls.client.as_ref(), options);
        let hub = options.leafnodes.listener.as_ref();
        let leaf_door = || Door::new(None, hub.and_then(|hub| hub.tls.as_ref()), options);
        let (leaf, mut leaf_over_websocket) = (leaf_door(), leaf_door());
        // As in nats-server, this is all that a leaf takes from the `websocket` block.
        if let Some(guest) = websocket.and_then(|websocket| websocket.login.no_auth_user.clone()) {
            leaf_over_websocket.login.no_auth_user = Some(guest);
        }
        let websocket = Door::new(websocket.map(|websocket| &websocket.login), websocket_tls, options);
        let mqtt = Door::new(mqtt.map(|mqtt| &mqtt.login), mqtt.and_then(|mqtt| mqtt.tls.as_ref()), options);
        let ways = [
            (ConnectionType::Standard, nats.maps_certificates),
            (ConnectionType::Websocket, websocket.maps_certificates),
            (ConnectionType::Mqtt, mqtt.maps_certificates),
            (ConnectionType::MqttWs, mqtt.maps_certificates && websocket_tls.is_some()),
            (ConnectionType::Leafnode, leaf.maps_certificates),
            (ConnectionType::LeafnodeWs, leaf.maps_certificates && websocket_tls.is_some()),
        ];
        let proxies = authorization.trusted_proxies.iter();
        let needs_authority = options.trust.operators.is_some() || options.trust.callout.is_some();
        let mut passwords = users.values().map(|member| &member.password);
        Self {
            needs_authority,
            decoy: passwords.find(|secret| is_whole_hash(secret)).cloned(),
            mapped_ways: ways.into_iter().filter_map(|(way, is_mapped)| is_mapped.then_some(way)).collect(),
            proxies: proxies.filter_map(|key| KeyPair::from_public_key(key).ok()).collect(),
            proxy_required: authorization.proxy_required,
            users,
            nkeys,
            nats,
            websocket,
            mqtt,
            leaf,
            leaf_over_websocket,
            leaves: hub.map(LeafLogins::new).unwrap_or_default(),
        }
    }

    /// As in nats-server, MQTT goes by the `mqtt` block also over WebSocket.
    fn door(&self, way: ConnectionType) -> &Door {
        match way {
            ConnectionType::Mqtt | ConnectionType::MqttWs => &self.mqtt,
            ConnectionType::Websocket => &self.websocket,
            ConnectionType::Leafnode => &self.leaf,
            ConnectionType::LeafnodeWs => &self.leaf_over_websocket,
            _ => &self.nats,
        }
    }

    fn has_members(&self) -> bool {
        !self.users.is_empty() || !self.nkeys.is_empty()
    }

    fn has_login(&self, way: ConnectionType) -> bool {
        let ListenerLogin { user, token, .. } = &self.door(way).login;
        token.is_some() || !user.name.is_empty() || self.has_members()
    }

    /// Whether everyone is let in to the global account, whatever they offer.
    fn is_open(&self, way: ConnectionType) -> bool {
        !self.has_login(way) && !self.needs_authority && !self.has_last_word(way)
    }

    /// Whether no [`Authority`](crate::Authority) has a say about those who connect this way.
    pub fn has_last_word(&self, way: ConnectionType) -> bool {
        way.is_leaf() && !self.leaves.is_empty()
    }

    /// If so, no verdict of [`Authenticator::check`] admits anyone without an [`Authority`](crate::Authority).
    pub fn needs_authority(&self) -> bool {
        self.needs_authority
    }

    /// Whether a client may get in without any credentials.
    pub fn takes_guests(&self, way: ConnectionType) -> bool {
        let admits_strangers = self.door(way).admits_strangers && !self.needs_authority;
        !self.has_last_word(way) && (!self.asks_for_credentials(way) || admits_strangers)
    }

    /// The `auth_required` of `INFO`.
    pub fn asks_for_credentials(&self, way: ConnectionType) -> bool {
        !self.is_open(way) && self.door(way).login.no_auth_user.is_none()
    }

    /// Whether anyone signs a nonce.
    pub fn needs_nonce(&self) -> bool {
        self.needs_authority || !self.nkeys.is_empty() || !self.proxies.is_empty()
    }

    /// How long a client has to send its credentials, if there is a limit. `usual` is the server's time.
    pub fn timeout(&self, way: ConnectionType, usual: Duration) -> Option<Duration> {
        self.door(way).login.timeout.or((!self.is_open(way)).then_some(usual))
    }

    /// Says whether a trusted proxy has signed the nonce. Where there are any, no other may.
    pub fn check_proxy(&self, applicant: &Applicant) -> Result<bool, Denial> {
        let (nonce, signature) = (applicant.arrival.nonce, &applicant.offered.proxy_signature);
        if signature.is_empty() || self.proxies.is_empty() {
            return Ok(false);
        }
        let has_signed = |key| nonce.is_some_and(|nonce| nonce.is_signed_by(key, signature));
        self.proxies.iter().any(has_signed).then_some(true).ok_or(Denial::ProxyNotTrusted)
    }

    /// Judges a login. For a review, `previous` is what came of it last.
    pub fn check(&self, applicant: &Applicant, is_proxied: bool, previous: Option<&Identity>) -> Verdict {
        let door = self.door(applicant.arrival.connection_type);
        Case { logins: self, door, applicant, is_proxied, previous }.judge().unwrap_or_else(Verdict::from)
    }
}

/// One login.
struct Case<'a> {
    logins: &'a Authenticator,
    door: &'a Door,
    applicant: &'a Applicant,
    is_proxied: bool,
    previous: Option<&'a Identity>,
}

impl Case<'_> {
    fn way(&self) -> ConnectionType {
        self.applicant.arrival.connection_type
    }

    fn judge(&self) -> Result<Verdict, Denial> {
        let (Authenticator { users, nkeys, .. }, offered) = (self.logins, &self.applicant.offered);
        let guest = self.door.login.no_auth_user.as_deref().filter(|_| offered.lacks_words());
        let stranger = |account| Ok(Verdict::Known(Ok(Identity::new(account, Principal::Anonymous))));
        if self.logins.has_last_word(self.way()) {
            self.by_leaf_login()
        } else if self.logins.is_open(self.way()) {
            let named = self.logins.leaves.account.as_deref().filter(|_| self.way().is_leaf());
            stranger(named.unwrap_or(GLOBAL_ACCOUNT))
        } else if !self.logins.has_login(self.way()) {
            Err(Denial::MissingUser)
        } else if !self.logins.has_members() {
            self.by_single_login()
        } else if !nkeys.is_empty() && !offered.nkey.is_empty() {
            self.by_nkey(&offered.nkey)
        } else if let Some(key) = guest.filter(|&key| nkeys.contains_key(key)) {
            self.by_nkey(key)
        } else if self.door.maps_certificates {
            self.by_certificate(users)
        } else if let Some(member) = guest.and_then(|name| users.get(name)) {
            member.check_way(self.way(), self.is_proxied)?;
            Ok(Verdict::Known(Ok(member.identity.clone())))
        } else if self.door.admits_strangers && offered.lacks_words() {
            stranger(GLOBAL_ACCOUNT)
        } else {
            Ok(self.disguise(self.by_name().unwrap_or_else(Verdict::from), self.logins.decoy.as_ref()))
        }
    }

    fn by_single_login(&self) -> Result<Verdict, Denial> {
        let (ListenerLogin { user, token, .. }, offered) = (&self.door.login, &self.applicant.offered);
        match token {
            _ if self.logins.proxy_required && !self.is_proxied => Err(Denial::ProxyRequired),
            Some(_) if offered.token.is_empty() => Err(Denial::MissingToken),
            Some(token) => {
                let identity = Identity::new(GLOBAL_ACCOUNT, Principal::Token);
                Ok(self.compare(token, &offered.token, identity, Denial::WrongToken))
            }
            None if *offered.user != user.name => {
                Ok(self.disguise(self.unknown_name().into(), Some(&user.password)))
            }
            None => {
                let identity = Identity::new(GLOBAL_ACCOUNT, Principal::User(user.name.clone()));
                Ok(self.by_password(&user.password, identity))
            }
        }
    }

    fn by_nkey(&self, key: &str) -> Result<Verdict, Denial> {
        let member = self.logins.nkeys.get(key).ok_or_else(|| Denial::UnknownNkey(shown_nkey(key).into()))?;
        member.check_way(self.way(), self.is_proxied)?;
        if self.door.login.no_auth_user.as_deref() != Some(key) {
            self.applicant.has_signed_as(key)?;
        }
        Ok(Verdict::Known(Ok(member.identity.clone())))
    }

    /// A user that also has a password must give it.
    fn by_certificate(&self, users: &BTreeMap<String, Member>) -> Result<Verdict, Denial> {
        let peer = self.applicant.arrival.tls.as_ref().ok_or(Denial::MissingCertificate)?;
        let certificate = peer.certificate().ok_or(Denial::MissingCertificate)?;
        let eligible = users.iter().filter(|(_, member)| member.may_use(self.way()));
        let name = peer.user_among(eligible.map(|(name, _)| name.as_str()));
        let name = name.ok_or_else(|| Denial::UnknownCertificate(certificate.subject()))?;
        let member = &users[name];
        member.check_way(self.way(), self.is_proxied)?;
        Ok(self.by_password(&member.password, member.identity.clone()))
    }

    fn by_name(&self) -> Result<Verdict, Denial> {
        let name = &*self.applicant.offered.user;
        let member = self.logins.users.get(name).ok_or_else(|| self.unknown_name())?;
        member.check_way(self.way(), self.is_proxied)?;
        // Its name stands in certificates, and is no secret.
        if member.password.expose().is_empty()
            && self.door.login.no_auth_user.as_deref() != Some(name)
            && self.logins.mapped_ways.iter().any(|&way| member.may_use(way))
        {
            return Err(Denial::NeedsCertificate(name.into()));
        }
        Ok(self.by_password(&member.password, member.identity.clone()))
    }

    fn unknown_name(&self) -> Denial {
        match &*self.applicant.offered.user {
            "" => Denial::MissingUser,
            // A leaf gives the token in its URL as its name too.
            name if *name == *self.applicant.offered.token => Denial::UnknownUser("[REDACTED]".into()),
            name => Denial::UnknownUser(name.chars().take(LONGEST_LOGGED_NAME).collect()),
        }
    }

    /// Makes a quick refusal as slow as a comparison with `decoy`, so that its time does not tell which names
    /// exist. Not under an authority, which may yet admit whoever is refused here.
    fn disguise(&self, verdict: Verdict, decoy: Option<&Secret>) -> Verdict {
        let offered = &self.applicant.offered;
        let is_final = !self.logins.needs_authority || self.logins.has_last_word(self.way());
        let is_telling = self.previous.is_none() && !offered.user.is_empty() && is_final;
        match (verdict, decoy) {
            (Verdict::Known(Err(denial)), Some(decoy)) if is_telling => {
                compare(decoy, &offered.password, Err(denial.clone()), denial)
            }
            (verdict, _) => verdict,
        }
    }

    fn by_password(&self, password: &Secret, identity: Identity) -> Verdict {
        let wrong = Denial::WrongPassword(identity.principal.name().into());
        self.compare(password, &self.applicant.offered.password, identity, wrong)
    }

    fn compare(&self, secret: &Secret, offered: &str, identity: Identity, wrong: Denial) -> Verdict {
        let identity = Identity { matched: is_bcrypt(secret).then(|| secret.clone()), ..identity };
        let is_proven = |previous: &Identity| {
            previous.principal == identity.principal && previous.matched.as_ref() == Some(secret)
        };
        if self.previous.is_some_and(is_proven) {
            return Verdict::Known(Ok(identity));
        }
        compare(secret, offered, Ok(identity), wrong)
    }
}

/// As in nats-server, giving the system account a login does not by itself lock the global account.
fn guards_only_the_system_account(options: &Options) -> bool {
    let Options { authorization, no_auth_user, accounts, .. } = options;
    !authorization.block_defined
        && authorization.token.is_none()
        && authorization.user.is_none()
        && no_auth_user.is_none()
        && matches!(&accounts[..], [only] if Some(only.name.as_str()) == options.system_account_name())
}
