//! An answer that several threads make together.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};

type Conclusion<T> = Box<dyn FnOnce(T) + Send>;

/// Each holder adds its part. It is answered when the last lets go of it.
pub(crate) struct Gathering<T: Default = super::Checkup> {
    whole: Mutex<T>,
    answer: Mutex<Option<Conclusion<T>>>,
}

impl<T: Default> Gathering<T> {
    pub fn new(start: T, answer: impl FnOnce(T) + Send + 'static) -> Arc<Self> {
        Arc::new(Self { whole: start.into(), answer: Mutex::new(Some(Box::new(answer))) })
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        self.whole.lock()
    }
}

impl<T: Default> Drop for Gathering<T> {
    fn drop(&mut self) {
        if let Some(answer) = self.answer.get_mut().take() {
            answer(std::mem::take(self.whole.get_mut()));
        }
    }
}
