//! Ways to break the ordering rules on purpose, which prove that the tests would notice.
//!
//! Outside this crate's own tests [`injected`] is always false, and the compiler removes the
//! branches that ask.

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    /// A shard expires keys whenever its core ticks, instead of in a step.
    ExpiryOutsideLog,
    /// A shard that has lent itself to a meeting goes on to later rounds.
    LenderRunsOn,
    /// Replies are assembled as soon as the round is appended.
    AcknowledgeEarly,
    /// Each shard reads the clock for itself.
    ClockPerShard,
    /// A round's time may be below its predecessor's.
    TimeGoesBack,
    /// After the wall clock is set back, the time of rounds stands still until it has caught up.
    ClockStepIgnored,
    /// A connection has a second round in flight.
    TwoInFlight,
    /// A core with no free descriptor stops running steps.
    FullLogStopsCore,
    /// The ring laps a round that is not committed, and leaves no mark of it.
    LappedRoundIsLost,
    /// Both the core that calls a meeting off and one that comes to it take the same shard.
    RecallsTwice,
    /// A meeting is called off although a connection in it cannot go back to its start.
    CallOffForgetsSession,
    /// A connection is answered ahead of its round although its replies must wait for the commit point.
    AnswersWriterEarly,
    /// A read does not wait for the append-only file to have the write that it saw.
    ReadIgnoresFile,
    /// A reply leaves once it is committed, whether or not the append-only file has it.
    ReplyBeforeFile,
    /// A round's effects are committed when it finishes.
    CommitOutOfOrder,
    /// A round's effects leave shard by shard instead of by rank.
    EffectsInRunOrder,
    /// A round planned with an old version of control runs anyway.
    StaleRoundRuns,
    /// A write is planned without the shards of the waiters that it may serve.
    WriteIgnoresLinks,
    /// A write is planned without the shards of those that wait where its waiters move an element.
    LinksDoNotChain,
    /// A command may block although another core is planning a round that knows nothing of its link.
    LinkIgnoresPlanners,
    /// A transaction is split although its connection watches keys.
    SplitsWatchedTransaction,
    /// Waiters are served between the parts of a transaction.
    ServesBetweenParts,
    /// A timeout answers a waiter that has been served.
    TimeoutAfterServing,
    /// Commands after one that may block are planned in the same round.
    BlockingNotLast,
    /// Every script holds only the shards of its declared keys.
    ScriptTrustsKeys,
    /// A trial that fails leaves its writes in the keys.
    TrialKeepsWrites,
    /// A trial that fails leaves its records and its pushes.
    TrialKeepsEffects,
    /// Observers hear of a trial's changes at once.
    TrialIsObserved,
    /// A connection's commands run on other shards while an earlier one is on trial.
    TrialIsOvertaken,
    /// A library that keeps state has a copy of it in each shard's interpreter.
    LibraryStatePerShard,
    /// A trial that fails leaves its changes in its interpreter's copy of the library.
    TrialKeepsLibraryState,
    /// A script changes a setting of `cjson` without holding every shard.
    SettingsChangeOutOfOrder,
    /// `EXEC` does not hold the shards of keys that are only watched.
    ExecIgnoresWatchedShards,
    /// A connection that can get pushes has its replies sent like any other's.
    PushOvertakesReply,
    /// A listing is not told of the keys that come and go ahead of it.
    ListingMissesChanges,
    /// A push is sent at once although its connection has an earlier `KEYS` under way.
    PushOvertakesListing,
    /// A step reads the newest listeners, instead of those at its place in the order.
    ListenersReadAhead,
    /// A visit goes into the steps although its connection has a tail.
    VisitOvertakesTail,
    /// A survey is answered before the last shard has passed.
    SurveyEndsEarly,
    /// A writer's reply does not wait for the invalidations that it has caused.
    ReplyOvertakesInvalidation,
    /// Each shard decides for itself whether its part of a split command is refused for memory.
    RefusalPerShard,
    /// Keys that another shard's step has evicted are announced only after their own shard's commands.
    EvictionAnnouncedLate,
    /// Keys are evicted while writes are paused.
    EvictsInPause,
    /// A step that is withdrawn behind a busy script may have a part of a split write.
    WithdrawsSplitWrite,
    /// A connection that gets pushes moves to another core like any other.
    ListenerMoves,
    /// A replica plans more of its stream on a new basis, while rounds on the old one are in flight.
    PlansAheadOfStaleRound,
    /// A replica that becomes a primary goes on under its old primary's replication ID.
    PromotionKeepsId,
    /// A replica may resume from a point of the old history that is past the promotion.
    ResyncPastFork,
    /// A primary of a cluster votes more than once in an epoch.
    VotesTwice,
    NoReleaseRecheck,
    NoHandBackRecheck,
    NoSleepRecheck,
    NoCommitRecheck,
    NoFileRecheck,
}

#[cfg(not(test))]
#[inline(always)]
pub fn injected(_: Fault) -> bool {
    false
}

#[cfg(test)]
thread_local! {
    pub static INJECTED: std::cell::Cell<Option<Fault>> = const { std::cell::Cell::new(None) };
}

#[cfg(test)]
pub fn injected(fault: Fault) -> bool {
    INJECTED.get() == Some(fault)
}

/// The message that `run` panics with, if it does.
#[cfg(test)]
pub fn complaint_of(run: impl FnOnce() + std::panic::UnwindSafe) -> Option<String> {
    let payload = std::panic::catch_unwind(run).err()?;
    let literal = payload.downcast_ref::<&str>().map(ToString::to_string);
    Some(literal.or_else(|| payload.downcast_ref().cloned()).unwrap_or_default())
}
