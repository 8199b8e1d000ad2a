//! Stopping calls from another thread.

use anywarp::CancelToken;

use crate::arguments::{free, give, one};
use crate::status::{TOKEN, anywarp_status, call, invalid};

/// A flag that one thread raises to stop the calls of others. It cannot be lowered, so make one for each job.
pub struct anywarp_cancel_token(CancelToken);

#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_cancel_token_new(token: *mut *mut anywarp_cancel_token) -> anywarp_status {
    // SAFETY: the contract.
    unsafe { give("token", token, || Ok(anywarp_cancel_token(CancelToken::new()))) }
}

/// Makes this thread's later calls watch `token`, or none if it is NULL, as at first. Once the token is cancelled, a call
/// that plans or computes returns ANYWARP_CANCELLED, whether it began before or after. Its handles stay usable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_set_cancel_token(token: *const anywarp_cancel_token) -> anywarp_status {
    call(|| {
        // SAFETY: the contract.
        let token = if token.is_null() { None } else { Some(unsafe { one("token", token) }?.0.clone()) };
        TOKEN.try_with(|current| drop(current.replace(token))).map_err(|_| invalid("this thread is ending"))
    })
}

/// Cancels the token, and does not wait for the calls to stop. Any thread may call it, and so may a signal handler. It
/// accepts NULL.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_cancel(token: *const anywarp_cancel_token) {
    // SAFETY: the contract. This is not inside `call`, which may allocate, as a signal handler must not.
    if let Some(token) = unsafe { token.as_ref() } {
        token.0.cancel();
    }
}

/// A thread that watches the token goes on doing so, until it sets another.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn anywarp_cancel_token_free(token: *mut anywarp_cancel_token) {
    // SAFETY: the contract.
    unsafe { free(token) }
}
