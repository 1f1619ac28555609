//! The end of a lead. Everyone who waits is told.

use gannet_reason::{Code, Refusal};

use super::calls::Outcome;
use super::flight::Receipt;
use super::publish::Verdict;
use super::{Held, Leader, Outlet, Request, Waiter};
use crate::Stream;
use crate::errand::Loss;

impl Leader {
    /// Ends the lead because the stream is deleted.
    pub fn handle_deletion(mut self, stream: &mut Stream, out: &mut impl Outlet) {
        out.report_loss(Loss::Stream {
            messages: stream.log.count(),
            consumers: stream.consumers.by_id.len(),
        });
        let refusal =
            Refusal::new(Code::StreamNotFound).cause("the stream was deleted while the request waited");
        self.refuse_all(stream, out, &refusal);
        self.feeds.drain(..).for_each(|feed| feed.close(out));
        for (id, consumer) in std::mem::take(&mut stream.consumers.by_id) {
            self.close_consumer(out, id, &stream.config().name, consumer.config());
        }
    }

    /// Ends the lead, which another replica may take. Entries in flight may still be committed by that.
    pub fn resign(mut self, stream: &mut Stream, out: &mut impl Outlet, refusal: &Refusal) {
        self.refuse_all(stream, out, refusal);
        self.senders.values_mut().for_each(|sender| sender.dismiss_pulls(out, "409 Leadership Change"));
        stream.forget_the_lead();
    }

    /// Tells the pulls that wait that the server stops.
    pub fn handle_shutdown(&mut self, out: &mut impl Outlet) {
        self.senders.values_mut().for_each(|sender| sender.dismiss_pulls(out, "409 Server Shutdown"));
    }

    fn refuse_all(&mut self, stream: &mut Stream, out: &mut impl Outlet, refusal: &Refusal) {
        self.flight.seal();
        let mut waiters = self.mending.give_up();
        while let Some(owed) = self.flight.land() {
            for (to, _) in
                owed.receipts().filter(|(_, receipt)| !matches!(receipt, Receipt::Acked | Receipt::Made(_)))
            {
                self.send_receipt(out, to, &Receipt::Refused(refusal.clone()));
            }
            waiters.extend(owed.waiters);
        }
        for held in std::mem::take(&mut self.held) {
            match held {
                Held::Publish(kept) => {
                    self.send_receipt(out, kept.message().reply, &Receipt::Refused(refusal.clone()))
                }
                Held::Traced(kept, mut trace) => {
                    let verdict = Some(Verdict::NoRoom(refusal.clone()));
                    self.end_trace(stream, out, kept.message(), &mut trace, verdict)
                }
                Held::Link(..) => {}
                Held::Request(request) => waiters.push(Waiter::Request(request)),
            }
        }
        for waiter in waiters {
            match waiter {
                Waiter::Request(Request { reply, kind, .. }) | Waiter::Done(Outcome { reply, kind, .. }) => {
                    out.answer(&reply, kind, Err(refusal.clone()));
                }
                Waiter::DirectGet(_) | Waiter::Pull(..) => self.resume(stream, out, waiter),
                Waiter::Errand(_) | Waiter::Release => {}
            }
        }
    }
}
