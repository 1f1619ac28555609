//! The table of JetStream errors.
//!
//! Clients match on the numbers and the text, so those are nats-server's. The cause and the fix are what
//! a refusal says when the code that raises it knows nothing better.

pub(crate) struct Entry {
    pub status: u16,
    pub err_code: u16,
    pub text: &'static str,
    pub cause: &'static str,
    pub fix: &'static str,
}

macro_rules! codes {
    ($($name:ident = $status:literal, $err_code:literal, $text:literal, $cause:literal, $fix:literal;)*) => {
        /// What kind of refusal it is.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code {
            $(#[doc = concat!(stringify!($err_code), ": `", $text, "`")] $name,)*
        }

        impl Code {
            /// Every code.
            pub const ALL: &[Self] = &[$(Self::$name,)*];
        }

        static ENTRIES: &[Entry] =
            &[$(Entry { status: $status, err_code: $err_code, text: $text, cause: $cause, fix: $fix },)*];
    };
}

impl Code {
    /// The HTTP-like `code` of the `error` object.
    pub fn status(self) -> u16 {
        self.entry().status
    }

    /// The `err_code` of the `error` object.
    pub fn err_code(self) -> u16 {
        self.entry().err_code
    }

    /// The wire text, with its `{placeholders}` unfilled.
    pub fn text(self) -> &'static str {
        self.entry().text
    }

    pub(crate) fn entry(self) -> &'static Entry {
        &ENTRIES[self as usize]
    }
}

codes! {
    // Requests, accounts and the server
    AccountResourcesExceeded = 400, 10002, "resource limits exceeded for account",
        "the account has used up its JetStream storage", "delete or purge data, or raise the account's limit";
    BadRequest = 400, 10003, "bad request",
        "the request's fields are missing or contradict each other", "send one valid combination of fields";
    ClusterNotActive = 500, 10006, "JetStream not in clustered mode",
        "this server is not in a cluster", "send this request to a cluster";
    ClusterNoPeers = 400, 10005, "{err}",
        "too few servers can hold the stream", "start more servers, or lower num_replicas";
    ClusterPeerNotMember = 400, 10040, "peer not a member",
        "that server holds no replica of the stream", "name a server that the stream's info lists";
    ClusterServerNotMember = 400, 10044, "server is not a member of the cluster",
        "the cluster has no JetStream server of that name or id", "name a server that /jsz lists";
    ClusterRescue = 400, 10224, "JetStream system rescue not applied: {err}",
        "this server has no reason to found the catalog again", "rescue only a cluster that has lost its majority";
    PeerRemap = 503, 10075, "peer remap failed",
        "no other server can take the replica", "add a server, or lower num_replicas";
    StreamMoveAndScale = 400, 10123, "can not move and scale a stream in a single update",
        "the update changes both placement and num_replicas", "change one, and the other when that is done";
    StreamMoveInProgress = 400, 10124, "stream move already in progress",
        "the stream's replicas are still on their way to other servers", "wait for that, or cancel the move";
    ClusterNotAvail = 503, 10008, "JetStream system temporarily unavailable",
        "JetStream cannot serve requests at the moment", "try again shortly";
    ClusterRequired = 503, 10010, "JetStream clustering support required",
        "this request needs a cluster, and this server runs alone", "send this request to a cluster";
    InsufficientResources = 503, 10023, "insufficient resources",
        "the server has used up its JetStream storage", "delete or purge data, or raise max_file_store";
    InvalidJson = 400, 10025, "invalid JSON: {err}",
        "the request's body is not JSON of the expected shape", "correct the body";
    MaximumStreamsLimit = 400, 10027, "maximum number of streams reached",
        "the account has as many streams as it may", "delete a stream, or raise the account's max_streams";
    MaximumConsumersLimit = 400, 10026, "maximum consumers limit reached",
        "there are as many consumers as allowed", "delete a consumer, or raise max_consumers";
    MemoryResourcesExceeded = 500, 10028, "insufficient memory resources available",
        "the stream would reserve more memory than is left", "lower max_bytes, or raise the memory limit";
    StorageResourcesExceeded = 500, 10047, "insufficient storage resources available",
        "the stream would reserve more storage than is left", "lower max_bytes, or raise max_file or max_file_store";
    NoAccount = 503, 10035, "account not found",
        "no account has this name", "check the account's name";
    NotEmptyRequest = 400, 10038, "expected an empty request payload",
        "this request takes no body", "send it with an empty payload";
    NotEnabledForAccount = 503, 10039, "JetStream not enabled for account",
        "this account has no JetStream", "add 'jetstream: enabled' to the account";
    NotEnabled = 503, 10076, "JetStream not enabled",
        "the server runs without JetStream", "start it with -js, or add a jetstream block";
    NoLimits = 400, 10120, "no JetStream default or applicable tiered limit present",
        "the account has no limits for this number of replicas", "add a tier or default limits to the account";
    Pedantic = 400, 10157, "pedantic mode: {err}",
        "the server would have to change the configuration", "set the value yourself, or drop pedantic";
    StreamTooManyRequests = 429, 10167, "too many requests",
        "requests arrive faster than they can be stored", "slow down, and wait for acknowledgements";
    RequiredApiLevel = 412, 10185, "JetStream minimum api level required",
        "the request needs a higher API level than the server has", "lower Nats-Required-Api-Level, or upgrade the server";
    ReplicasCountCannotBeNegative = 400, 10133, "replicas count cannot be negative",
        "num_replicas is negative", "set it to 0 or more";

    // Streams
    StreamCreate = 500, 10049, "{err}",
        "the stream could not be created", "see the server's log";
    StreamDelete = 500, 10050, "{err}",
        "the stream could not be deleted", "see the server's log";
    StreamGeneral = 500, 10051, "{err}",
        "the stream could not do this", "see the server's log";
    StreamInvalidConfig = 500, 10052, "{err}",
        "the configuration breaks a rule", "correct the field that the description names";
    StreamLimits = 500, 10053, "{err}",
        "the stream would pass a limit", "lower the stream's limits, or raise the account's";
    StreamMismatch = 400, 10056, "stream name in subject does not match request",
        "the subject and the body name different streams", "use one name in both";
    StreamNameExist = 400, 10058, "stream name already in use with a different configuration",
        "a stream of this name exists with other settings", "update that stream, or choose another name";
    StreamNotFound = 404, 10059, "stream not found",
        "this account has no stream of this name", "check the name and the account, or create the stream";
    StreamSubjectOverlap = 400, 10065, "subjects overlap with an existing stream",
        "another stream of this account takes one of these subjects", "choose subjects that no other stream matches";
    StreamUpdate = 500, 10069, "{err}",
        "the stream could not be updated", "see the server's log";
    StreamReplicasNotSupported = 500, 10074, "replicas > 1 not supported in non-clustered mode",
        "this server runs alone, so it can keep only one copy", "set num_replicas to 1";
    StreamInvalid = 500, 10096, "stream not valid",
        "the stream is being deleted", "create it again";
    StreamSealed = 400, 10109, "invalid operation on sealed stream",
        "the stream is sealed, which cannot be undone", "use another stream";
    StreamPurgeFailed = 500, 10110, "{err}",
        "the stream could not be purged", "use a stream without deny_purge";
    StreamMaxBytesRequired = 400, 10113, "account requires a stream config to have max bytes set",
        "the account sets max_bytes_required", "give the stream a max_bytes";
    StreamInfoMaxSubjects = 500, 10117, "subject details would exceed maximum allowed",
        "the filter matches too many subjects", "narrow subjects_filter, or page with offset";
    StreamOffline = 500, 10118, "stream is offline",
        "the stream cannot be opened", "see the server's log";
    StreamOfflineReason = 500, 10194, "stream is offline: {err}",
        "the stream cannot be opened", "see the server's log";
    StreamMaxStreamBytesExceeded = 400, 10122, "stream max bytes exceeds account limit max stream bytes",
        "max_bytes is above what the account allows one stream", "lower max_bytes, or raise the account's limit";
    StreamNameContainsPathSeparators = 400, 10128, "Stream name can not contain path separators",
        "the stream's name has a slash or a backslash", "choose a name without them";
    StreamReconfigureNotInProgress = 400, 10129, "stream reconfiguration not in progress",
        "the stream is not being moved or scaled", "there is nothing to cancel";
    NoMessageFound = 404, 10037, "no message found",
        "no stored message matches the request", "check the sequence or subject; limits may have removed it";
    SequenceNotFound = 400, 10043, "sequence {seq} not found",
        "the stream has no message with this sequence", "check the sequence; it may be deleted already";
    StreamMsgDeleteFailed = 500, 10057, "{err}",
        "the message could not be deleted", "check the sequence, and that the stream has no deny_delete";
    StreamMinLastSeq = 412, 10180, "min last sequence",
        "the stream has not reached the requested sequence", "try again shortly";

    // Publishing
    StreamMessageExceedsMaximum = 400, 10054, "message size exceeds maximum allowed",
        "headers and payload together are larger than the stream takes", "send a smaller message, or raise max_msg_size";
    StreamHeaderExceedsMaximum = 400, 10097, "header size exceeds maximum allowed of 64k",
        "the headers take 64 KiB or more", "move the data into the payload";
    StreamNotMatch = 400, 10060, "expected stream does not match",
        "another stream than Nats-Expected-Stream takes this subject", "correct the header or the subject";
    StreamSequenceNotMatch = 503, 10063, "expected stream sequence does not match",
        "the stream is at another sequence than expected", "read the stream's state and try again";
    StreamWrongLastMsgId = 400, 10070, "wrong last msg ID: {id}",
        "the last message has another id than Nats-Expected-Last-Msg-Id", "read the last message and try again";
    StreamWrongLastSequence = 400, 10071, "wrong last sequence: {seq}",
        "the last sequence is not the expected one", "read the latest state and try again";
    StreamWrongLastSequenceConstant = 400, 10164, "wrong last sequence",
        "the last sequence is not the expected one", "read the latest state and try again";
    StreamStoreFailed = 503, 10077, "{err}",
        "the message could not be stored", "make room in the stream, or raise its limits";
    StreamRollupFailed = 500, 10111, "{err}",
        "the roll-up is not allowed or not valid", "set allow_rollup_hdrs, and Nats-Rollup to sub or all";
    StreamDuplicateMessageConflict = 409, 10158, "duplicate message id is in process",
        "a message with this id is still being stored", "try again shortly";
    StreamExpectedLastSeqPerSubjectNotReady = 503, 10163, "expected last sequence per subject temporarily unavailable",
        "a message on this subject is still being stored", "try again shortly";
    StreamExpectedLastSeqPerSubjectInvalid = 400, 10193, "missing sequence for expected last sequence per subject",
        "a subject was given for an expected sequence, but no sequence", "add Nats-Expected-Last-Subject-Sequence";
    MessageSourceHdrNotAllowed = 400, 10227, "message stream source header is not allowed",
        "only the server may set Nats-Stream-Source", "remove the header";
    MessageTtlInvalid = 400, 10165, "invalid per-message TTL",
        "Nats-TTL cannot be read", "give seconds, a duration of at least 1s, or never";
    MessageTtlDisabled = 400, 10166, "per-message TTL is disabled",
        "the stream has no allow_msg_ttl", "remove the Nats-TTL header";
    MessageIncrDisabled = 400, 10168, "message counters is disabled",
        "the stream has no allow_msg_counter", "remove the Nats-Incr header";
    MessageIncrMissing = 400, 10169, "message counter increment is missing",
        "a counter stream takes only increments", "add a Nats-Incr header";
    MessageIncrPayload = 400, 10170, "message counter has payload",
        "an increment has no body", "send an empty payload";
    MessageIncrInvalid = 400, 10171, "message counter increment is invalid",
        "Nats-Incr is not an integer", "give a signed integer";
    MessageCounterBroken = 400, 10172, "message counter is broken",
        "the subject's last message is not a counter", "purge the subject";
    AtomicPublishDisabled = 400, 10174, "atomic publish is disabled",
        "the stream has no allow_atomic", "remove the Nats-Batch-* headers";
    AtomicPublishMissingSeq = 400, 10175, "atomic publish sequence is missing",
        "the message has a batch id but no position", "add Nats-Batch-Sequence";
    AtomicPublishIncompleteBatch = 400, 10176, "atomic publish batch is incomplete",
        "a message of the batch is missing, or the batch timed out", "send the whole batch again";
    AtomicPublishUnsupportedHeaderBatch = 400, 10177, "atomic publish unsupported header used: {header}",
        "this header cannot be used in a batch", "remove it";
    AtomicPublishInvalidBatchId = 400, 10179, "atomic publish batch ID is invalid",
        "Nats-Batch-Id is too long", "use at most 64 characters";
    AtomicPublishTooLargeBatch = 400, 10199, "atomic publish batch is too large: {size}",
        "the batch has too many messages", "split it";
    AtomicPublishInvalidBatchCommit = 400, 10200, "atomic publish batch commit is invalid",
        "Nats-Batch-Commit cannot be read", "set it to 1 or eob";
    AtomicPublishContainsDuplicateMessage = 400, 10201, "atomic publish batch contains duplicate message id",
        "a message id occurs twice", "give each message its own Nats-Msg-Id";
    AtomicPublishTooManyInflight = 429, 10210, "atomic publish too many inflight",
        "too many batches are open", "commit the open ones first";
    BatchPublishDisabled = 400, 10205, "batch publish is disabled",
        "the stream has no allow_batched", "publish with an ordinary reply subject";
    BatchPublishInvalidPattern = 400, 10206, "batch publish pattern is invalid",
        "the reply subject is not that of a fast batch", "correct the reply subject";
    BatchPublishInvalidBatchId = 400, 10207, "batch publish ID is invalid",
        "the batch id is too long", "use at most 64 characters";
    BatchPublishUnknownBatchId = 400, 10208, "batch publish ID unknown",
        "no open batch has this id", "start the batch again";
    BatchPublishTooManyInflight = 429, 10211, "batch publish too many inflight",
        "too many batches are open", "commit the open ones first";
    MessageSchedulesDisabled = 400, 10188, "message schedules is disabled",
        "the stream has no allow_msg_schedules", "remove the Nats-Schedule* headers";
    MessageSchedulesPatternInvalid = 400, 10189, "message schedules pattern is invalid",
        "Nats-Schedule cannot be read", "use @at, @every or a cron line with six fields";
    MessageSchedulesTargetInvalid = 400, 10190, "message schedules target is invalid",
        "the target is not another subject of this stream", "correct Nats-Schedule-Target";
    MessageSchedulesTtlInvalid = 400, 10191, "message schedules invalid per-message TTL",
        "Nats-Schedule-TTL cannot be read", "give seconds, a duration of at least 1s, or never";
    MessageSchedulesRollupInvalid = 400, 10192, "message schedules invalid rollup",
        "a schedule rolls up only its own subject", "use a roll-up of sub";
    MessageSchedulesSourceInvalid = 400, 10203, "message schedules source is invalid",
        "the source is not a usable subject", "correct Nats-Schedule-Source";
    MessageSchedulesSchedulerInvalid = 400, 10212, "message schedules invalid scheduler",
        "Nats-Scheduler names no schedule", "correct the header";
    MessageSchedulesTimeZoneInvalid = 400, 10223, "message schedules time zone is invalid",
        "the time zone is unknown", "give an IANA name in Nats-Schedule-Time-Zone";

    // Consumers
    ConsumerCreate = 500, 10012, "{err}",
        "the consumer could not be created or updated", "delete it and create it with the new settings";
    ConsumerNameExist = 400, 10013, "consumer name already in use",
        "a consumer of this name is in use", "unsubscribe from its deliver_subject, or choose another name";
    ConsumerNotFound = 404, 10014, "consumer not found",
        "the stream has no consumer of this name", "check the name; inactive_threshold may have removed it";
    ConsumerDurableNameNotInSubject = 400, 10016, "consumer expected to be durable but no durable name set in subject",
        "the subject has no consumer name", "end the subject with the durable name";
    ConsumerDurableNameNotMatchSubject = 400, 10017, "consumer name in subject does not match durable name in request",
        "the subject and durable_name name different consumers", "use one name in both";
    ConsumerDurableNameNotSet = 400, 10018, "consumer expected to be durable but a durable name was not set",
        "the subject is that for durable consumers", "set durable_name";
    ConsumerEphemeralWithDurableInSubject = 400, 10019, "consumer expected to be ephemeral but detected a durable name set in subject",
        "the subject is that for ephemeral consumers", "leave the name out of the subject";
    ConsumerEphemeralWithDurableName = 400, 10020, "consumer expected to be ephemeral but a durable name was set in request",
        "durable_name is set but the subject has no consumer name", "end the subject with the durable name";
    ConsumerConfigRequired = 400, 10078, "consumer config required",
        "the request has no config", "add one";
    ConsumerDeliverToWildcards = 400, 10079, "consumer deliver subject has wildcards",
        "deliver_subject has a wildcard", "give a literal subject";
    ConsumerPushMaxWaiting = 400, 10080, "consumer in push mode can not set max waiting",
        "max_waiting is for pull consumers", "remove max_waiting or deliver_subject";
    ConsumerDeliverCycle = 400, 10081, "consumer deliver subject forms a cycle",
        "the stream would store its own deliveries", "choose a deliver_subject outside the stream's subjects";
    ConsumerMaxPendingAckPolicyRequired = 400, 10082, "consumer requires ack policy for max ack pending",
        "without acks nothing is ever pending", "remove max_ack_pending, or set an ack_policy";
    ConsumerSmallHeartbeat = 400, 10083, "consumer idle heartbeat needs to be >= 100ms",
        "idle_heartbeat is below 100ms", "raise it; the unit is nanoseconds";
    ConsumerPullRequiresAck = 400, 10084, "consumer in pull mode requires explicit ack policy on workqueue stream",
        "a work queue removes a message when it is acknowledged", "set ack_policy to explicit";
    ConsumerPullWithRateLimit = 400, 10086, "consumer in pull mode can not have rate limit set",
        "rate_limit_bps is for push consumers", "remove it, or set deliver_subject";
    ConsumerMaxWaitingNegative = 400, 10087, "consumer max waiting needs to be positive",
        "max_waiting is negative", "set it to 0 or more";
    ConsumerHeartbeatRequiresPush = 400, 10088, "consumer idle heartbeat requires a push based consumer",
        "idle_heartbeat is for push consumers", "put it in the pull request instead";
    ConsumerFlowControlRequiresPush = 400, 10089, "consumer flow control requires a push based consumer",
        "flow_control is for push consumers", "remove it, or set deliver_subject";
    ConsumerDirectRequiresPush = 400, 10090, "consumer direct requires a push based consumer",
        "direct is for push consumers", "remove it, or set deliver_subject";
    ConsumerDirectRequiresEphemeral = 400, 10091, "consumer direct requires an ephemeral consumer",
        "direct is for ephemeral consumers", "remove it or durable_name";
    ConsumerInvalidPolicy = 400, 10094, "{err}",
        "deliver_policy and the starting point disagree", "give opt_start_seq or opt_start_time only with its own policy";
    ConsumerInvalidSampling = 400, 10095, "failed to parse consumer sampling configuration: {err}",
        "sample_freq is not a percentage", "give a whole number such as 50 or 50%";
    ConsumerWorkQueueRequiresExplicitAck = 400, 10098, "workqueue stream requires explicit ack",
        "a work queue removes a message when it is acknowledged", "set ack_policy to explicit";
    ConsumerWorkQueueMultipleUnfiltered = 400, 10099, "multiple non-filtered consumers not allowed on workqueue stream",
        "each message of a work queue has one consumer", "share the existing consumer, or filter both";
    ConsumerWorkQueueConsumerNotUnique = 400, 10100, "filtered consumer not unique on workqueue stream",
        "each message of a work queue has one consumer", "choose filters that no other consumer matches";
    ConsumerWorkQueueConsumerNotDeliverAll = 400, 10101, "consumer must be deliver all on workqueue stream",
        "a work queue's consumer may skip nothing", "set deliver_policy to all";
    ConsumerNameTooLong = 400, 10102, "consumer name is too long, maximum allowed is {max}",
        "the consumer's name is too long", "shorten it";
    ConsumerBadDurableName = 400, 10103, "durable name can not contain '.', '*', '>'",
        "the name has a character that subjects reserve", "choose a name without it";
    ConsumerStoreFailed = 500, 10104, "error creating store for consumer: {err}",
        "the consumer could not be saved", "see the server's log";
    ConsumerExistingActive = 400, 10105, "consumer already exists and is still active",
        "someone still listens to this consumer", "unsubscribe first";
    ConsumerReplacementWithDifferentName = 400, 10106, "consumer replacement durable config not the same",
        "a consumer of this name has other settings", "delete it first";
    ConsumerDescriptionTooLong = 400, 10107, "consumer description is too long, maximum allowed is {max}",
        "the description is too long", "shorten it";
    ConsumerWithFlowControlNeedsHeartbeats = 400, 10108, "consumer with flow control also needs heartbeats",
        "a lost flow control request is noticed only by heartbeats", "set idle_heartbeat";
    ConsumerInvalidDeliverSubject = 400, 10112, "invalid push consumer deliver subject",
        "deliver_subject is not a subject that messages may go to", "give a plain subject, such as an inbox";
    ConsumerMaxRequestBatchNegative = 400, 10114, "consumer max request batch needs to be > 0",
        "max_batch is negative", "set it to 0 or more";
    ConsumerMaxRequestExpiresTooSmall = 400, 10115, "consumer max request expires needs to be >= 1ms",
        "max_expires is below 1ms", "raise it; the unit is nanoseconds";
    ConsumerMaxDeliverBackoff = 400, 10116, "max deliver is required to be > length of backoff values",
        "backoff has more steps than max_deliver allows", "shorten backoff, or raise max_deliver";
    ConsumerOffline = 500, 10119, "consumer is offline",
        "the consumer cannot be opened", "see the server's log";
    ConsumerOfflineReason = 500, 10195, "consumer is offline: {err}",
        "the consumer cannot be opened", "see the server's log";
    ConsumerMaxPendingAckExcess = 400, 10121, "consumer max ack pending exceeds system limit of {limit}",
        "max_ack_pending is above the limit", "lower it";
    ConsumerMaxRequestBatchExceeded = 400, 10125, "consumer max request batch exceeds server limit of {limit}",
        "max_batch is above the server's limit", "lower it, or raise max_request_batch";
    ConsumerReplicasExceedsStream = 400, 10126, "consumer config replica count exceeds parent stream",
        "the consumer has more replicas than its stream", "set num_replicas to 0";
    ConsumerNameContainsPathSeparators = 400, 10127, "Consumer name can not contain path separators",
        "the consumer's name has a slash or a backslash", "choose a name without them";
    ConsumerCreateFilterSubjectMismatch = 400, 10131, "Consumer create request did not match filtered subject from create subject",
        "the subject and filter_subject name different filters", "use one filter in both";
    ConsumerCreateDurableAndNameMismatch = 400, 10132, "Consumer Durable and Name have to be equal if both are provided",
        "name and durable_name differ", "give one of them, or the same in both";
    ConsumerReplicasShouldMatchStream = 400, 10134, "consumer config replicas must match interest retention stream's replicas",
        "on this stream a consumer needs every replica", "set num_replicas to 0";
    ConsumerMetadataLength = 400, 10135, "consumer metadata exceeds maximum size of {limit}",
        "the metadata is too large", "shorten it";
    ConsumerDuplicateFilterSubjects = 400, 10136, "consumer cannot have both FilterSubject and FilterSubjects specified",
        "filter_subject and filter_subjects are both set", "use one of them";
    ConsumerMultipleFiltersNotAllowed = 400, 10137, "consumer with multiple subject filters cannot use subject based API",
        "the subject names one filter, the body several", "leave the filter out of the subject";
    ConsumerOverlappingSubjectFilters = 400, 10138, "consumer subject filters cannot overlap",
        "one filter covers another", "remove the narrower one";
    ConsumerEmptyFilter = 400, 10139, "consumer filter in FilterSubjects cannot be empty",
        "filter_subjects has an empty entry", "remove it";
    ConsumerAlreadyExists = 400, 10148, "consumer already exists",
        "a consumer of this name exists with other settings", "use the action update, or another name";
    ConsumerDoesNotExist = 400, 10149, "consumer does not exist",
        "there is no consumer of this name to update", "use the action create";
    ConsumerInactiveThresholdExcess = 400, 10153, "consumer inactive threshold exceeds system limit of {limit}",
        "inactive_threshold is above the stream's consumer_limits", "lower it";
    ConsumerAckPolicyInvalid = 400, 10181, "consumer ack policy invalid",
        "ack_policy is unknown", "use none, all or explicit";
    ConsumerReplayPolicyInvalid = 400, 10182, "consumer replay policy invalid",
        "replay_policy is unknown", "use instant or original";
    ConsumerAckWaitNegative = 400, 10183, "consumer ack wait needs to be positive",
        "ack_wait is negative", "set it to 0 or more";
    ConsumerBackOffNegative = 400, 10184, "consumer backoff needs to be positive",
        "a step of backoff is negative", "set each to 0 or more";
    ConsumerInvalidReset = 400, 10204, "invalid reset: {err}",
        "the consumer cannot start from there", "choose a sequence within its deliver policy";
    ConsumerPriorityPolicyWithoutGroup = 400, 10159, "Setting PriorityPolicy requires at least one PriorityGroup to be set",
        "priority_policy is set without a group", "add priority_groups";
    ConsumerInvalidPriorityGroup = 400, 10160, "Provided priority group does not exist for this consumer",
        "the consumer has no such priority group", "use one of its priority_groups";
    ConsumerEmptyGroupName = 400, 10161, "Group name cannot be an empty string",
        "priority_groups has an empty entry", "remove it";
    ConsumerInvalidGroupName = 400, 10162, "Valid priority group name must match A-Z, a-z, 0-9, -_/=)+ and may not exceed 16 characters",
        "a priority group's name is not valid", "use at most 16 letters, digits or -_/=";
    ConsumerPushWithPriorityGroup = 400, 10178, "priority groups can not be used with push consumers",
        "priority groups are for pull consumers", "remove them or deliver_subject";
    ConsumerPriorityGroupWithPolicyNone = 400, 10196, "consumer can not have priority groups when policy is none",
        "priority_groups is set without a policy", "remove it, or set priority_policy";
    ConsumerPinnedTtlWithoutPriorityPolicyNone = 400, 10197, "PinnedTTL cannot be set when PriorityPolicy is none",
        "priority_timeout is set without a policy", "remove it, or set priority_policy";
    ConsumerAckFlowControlRequiresPush = 400, 10218, "flow control ack policy requires a push based consumer",
        "this ack policy is for push consumers", "set deliver_subject";
    ConsumerAckFlowControlRequiresFlowControl = 400, 10219, "flow control ack policy requires flow control",
        "this ack policy acknowledges through flow control", "set flow_control";
    ConsumerAckFlowControlRequiresMaxAckPending = 400, 10220, "flow control ack policy requires max ack pending",
        "this ack policy needs a window", "set max_ack_pending";
    ConsumerAckFlowControlRequiresNoAckWait = 400, 10221, "flow control ack policy requires unset ack wait",
        "this ack policy never redelivers", "remove ack_wait and backoff";
    ConsumerAckFlowControlRequiresNoMaxDeliver = 400, 10222, "flow control ack policy requires unset max deliver",
        "this ack policy never redelivers", "remove max_deliver";
    ConsumerStreamIdentityMismatch = 400, 10225, "consumer's stream identity does not match: {msg}",
        "the stream was created again since it was last read", "start over from the new stream";

    // Mirrors, sources and transforms
    StreamExternalApiOverlap = 400, 10021, "stream external api prefix {prefix} must not overlap with {subject}",
        "the prefix overlaps this server's own API", "choose another external.api";
    StreamExternalDelPrefixOverlaps = 400, 10022, "stream external delivery prefix {prefix} overlaps with stream subject {subject}",
        "the prefix overlaps the stream's subjects", "choose another external.deliver";
    StreamInvalidExternalDeliverySubj = 400, 10024, "stream external delivery prefix {prefix} must not contain wildcards",
        "the prefix has a wildcard", "give a literal external.deliver";
    MirrorConsumerSetupFailed = 500, 10029, "{err}",
        "the origin refused the mirror's consumer", "check the origin stream";
    MirrorMaxMessageSizeTooBig = 400, 10030, "stream mirror must have max message size >= source",
        "the origin takes larger messages than the mirror", "raise max_msg_size";
    MirrorWithSources = 400, 10031, "stream mirrors can not also contain other sources",
        "a mirror has one origin", "remove mirror or sources";
    MirrorWithSubjects = 400, 10034, "stream mirrors can not contain subjects",
        "a mirror takes no publishes", "remove subjects";
    SourceConsumerSetupFailed = 500, 10045, "{err}",
        "the origin refused the source's consumer", "check the origin stream";
    SourceMaxMessageSizeTooBig = 400, 10046, "stream source must have max message size >= target",
        "the origin takes larger messages than this stream", "raise max_msg_size";
    StreamMirrorNotUpdatable = 400, 10055, "stream mirror configuration can not be updated",
        "a mirror's origin is fixed", "delete the stream and create it again";
    SourceDuplicateDetected = 400, 10140, "duplicate source configuration detected",
        "a source is listed twice", "remove one";
    SourceInvalidStreamName = 400, 10141, "sourced stream name is invalid",
        "a source's name is not a stream name", "correct it";
    MirrorInvalidStreamName = 400, 10142, "mirrored stream name is invalid",
        "the mirror's name is not a stream name", "correct it";
    MirrorWithFirstSeq = 400, 10143, "stream mirrors can not have first sequence configured",
        "a mirror keeps its origin's sequences", "remove first_seq";
    SourceMultipleFiltersNotAllowed = 400, 10144, "source with multiple subject transforms cannot also have a single subject filter",
        "filter_subject and subject_transforms are both set", "use one of them";
    MirrorMultipleFiltersNotAllowed = 400, 10150, "mirror with multiple subject transforms cannot also have a single subject filter",
        "filter_subject and subject_transforms are both set", "use one of them";
    SourceInvalidSubjectFilter = 400, 10145, "source transform source: {err}",
        "a transform's src is not a subject", "correct it";
    MirrorInvalidSubjectFilter = 400, 10151, "mirror transform source: {err}",
        "a transform's src is not a subject", "correct it";
    StreamTransformInvalidSource = 400, 10155, "stream transform source: {err}",
        "the transform's src is not a subject", "correct it";
    SourceInvalidTransformDestination = 400, 10146, "source transform: {err}",
        "a transform's dest does not fit its src", "correct it";
    MirrorInvalidTransformDestination = 400, 10154, "mirror transform: {err}",
        "a transform's dest does not fit its src", "correct it";
    StreamTransformInvalidDestination = 400, 10156, "stream transform: {err}",
        "the transform's dest does not fit its src", "correct it";
    SourceOverlappingSubjectFilters = 400, 10147, "source filters can not overlap",
        "two transforms match one subject", "make their src distinct";
    MirrorOverlappingSubjectFilters = 400, 10152, "mirror subject filters can not overlap",
        "two transforms match one subject", "make their src distinct";
    MirrorWithCounters = 400, 10173, "stream mirrors can not also calculate counters",
        "a mirror takes no publishes", "remove allow_msg_counter";
    MirrorWithMsgSchedules = 400, 10186, "stream mirrors can not also schedule messages",
        "a mirror takes no publishes", "remove allow_msg_schedules";
    SourceWithMsgSchedules = 400, 10187, "stream source can not also schedule messages",
        "a stream with sources cannot schedule", "remove allow_msg_schedules";
    MirrorWithAtomicPublish = 400, 10198, "stream mirrors can not also use atomic publishing",
        "a mirror takes no publishes", "remove allow_atomic";
    MirrorWithBatchPublish = 400, 10209, "stream mirrors can not also use batch publishing",
        "a mirror takes no publishes", "remove allow_batched";
    MirrorDurableConsumerCfgInvalid = 400, 10213, "stream mirror consumer config is invalid",
        "the mirror's consumer is not usable", "give a name and a literal deliver_subject, and no start or filter";
    SourceDurableConsumerCfgInvalid = 400, 10215, "stream source consumer config is invalid",
        "the source's consumer is not usable", "give a name and a literal deliver_subject, and no start or filter";
    MirrorConsumerRequiresAckFlowControl = 400, 10214, "stream mirror consumer requires flow control ack policy",
        "the mirror's consumer has another ack policy", "give it the ack_policy flow_control";
    SourceConsumerRequiresAckFlowControl = 400, 10217, "stream source consumer requires flow control ack policy",
        "the source's consumer has another ack policy", "give it the ack_policy flow_control";
    SourceDurableConsumerDuplicateDetected = 400, 10216, "duplicate stream source consumer detected",
        "two sources share a consumer", "give each its own";
    SourceConsumerFlowControlStalled = 500, 10228, "stream source consumer stalled on flow control",
        "the origin waits for a flow control reply", "check that replies can reach it";

    // Backups
    SnapshotDeliverSubjectInvalid = 400, 10015, "deliver subject not valid",
        "deliver_subject is not a subject", "give a literal subject";
    RestoreSubscribeFailed = 500, 10042, "JetStream unable to subscribe to restore snapshot {subject}: {err}",
        "the server cannot receive the backup", "see the server's log";
    StreamRestore = 500, 10062, "restore failed: {err}",
        "the backup could not be restored", "check the archive";
    StreamSnapshot = 500, 10064, "snapshot failed: {err}",
        "the backup could not be made", "see the server's log";
    TempStorageFailed = 500, 10072, "JetStream unable to open temp storage for restore",
        "there is no room to unpack the backup", "free space under store_dir";
    StreamNameExistRestoreFailed = 400, 10130, "stream name already in use, cannot restore",
        "a stream of this name exists", "delete it first";
}
