//! Slots that are lent. A holder that awaits a job does no work, so the job may run in its slot.
//! Otherwise holders could fill every slot, each waiting for a job that needs one.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::id::Lender;
use crate::engine::JobId;

#[derive(Debug, Default)]
struct Loan {
    /// The waiting jobs that the holder awaits. They borrow its slot one at a time.
    awaited: BTreeSet<JobId>,
    borrower: Option<JobId>,
}

#[derive(Debug, Default)]
pub(super) struct Loans {
    by_lender: HashMap<Lender, Loan>,
    lender_of: HashMap<JobId, Lender>,
    /// The lenders whose slot is free and wanted.
    offered: BTreeSet<Lender>,
    slots: usize,
    /// A job lends its place among the workers too.
    workers: usize,
    last_call: u64,
}

impl Loans {
    #[inline]
    pub(super) fn slots(&self) -> usize {
        self.slots
    }

    pub(super) fn workers(&self) -> usize {
        self.workers
    }

    /// Offers a holder's slot to a waiting job, and gives the holder's name as a lender.
    pub(super) fn offer(&mut self, lender: Option<Lender>, job: JobId) -> Lender {
        self.last_call += 1;
        let lender = lender.unwrap_or(Lender::call(self.last_call));
        self.withdraw(job);
        self.lender_of.insert(job, lender);
        self.edit(lender, |loan| loan.awaited.extend([job]));
        lender
    }

    /// Lends a slot to the next job that is offered one.
    pub(super) fn take(&mut self, has_worker: bool) -> Option<JobId> {
        let lender = *self.offered.first().filter(|lender| has_worker || lender.is_job())?;
        self.edit(lender, |loan| loan.borrower = loan.awaited.pop_first());
        self.by_lender.get(&lender)?.borrower
    }

    /// The job needs no loan, or is no longer awaited. If it runs, it now has a slot of its own.
    pub(super) fn withdraw(&mut self, job: JobId) {
        if let Some(lender) = self.lender_of.remove(&job) {
            self.edit(lender, |loan| {
                loan.awaited.remove(&job);
                loan.borrower.take_if(|borrower| *borrower == job);
            });
        }
    }

    /// The holder has ended, and its borrower keeps the slot.
    pub(super) fn recall(&mut self, lender: Lender) {
        self.edit(lender, |loan| *loan = Loan::default());
    }

    /// Changes a loan, and keeps the counts and the offers in step with it.
    fn edit(&mut self, lender: Lender, change: impl FnOnce(&mut Loan)) {
        let mut loan = self.by_lender.remove(&lender).unwrap_or_default();
        let before = usize::from(loan.borrower.is_some());
        change(&mut loan);
        let after = usize::from(loan.borrower.is_some());
        self.slots = self.slots + after - before;
        if lender.is_job() {
            self.workers = self.workers + after - before;
        }
        self.offered.remove(&lender);
        if after == 0 && !loan.awaited.is_empty() {
            self.offered.insert(lender);
        }
        if after + loan.awaited.len() > 0 {
            self.by_lender.insert(lender, loan);
        }
    }
}
