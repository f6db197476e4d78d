//! The one call of MIT's GSSAPI library that SASL does not make for us. The library is loaded at run
//! time, as SASL's module for it is, so that the program starts on machines without Kerberos.

#![allow(unsafe_code)]

use std::ffi::{CStr, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

use spanfeed_core::{Error, Result};

type SetCacheName = unsafe extern "C" fn(*mut u32, *const c_char, *mut *const c_char) -> u32;

static SET_CACHE_NAME: OnceLock<SetCacheName> = OnceLock::new();

pub fn load() -> Result<()> {
    // SAFETY: both names end in a zero byte. The library is never unloaded.
    let function = unsafe {
        let library = libc::dlopen(c"libgssapi_krb5.so.2".as_ptr(), libc::RTLD_NOW);
        if library.is_null() {
            library
        } else {
            libc::dlsym(library, c"gss_krb5_ccache_name".as_ptr())
        }
    };
    if function.is_null() {
        return Err(Error::invalid(
            "Kerberos needs MIT's libraries and SASL's module for them (Debian: libsasl2-modules-gssapi-mit)",
        ));
    }
    // SAFETY: this is the function's type in gssapi_krb5.h.
    SET_CACHE_NAME
        .get_or_init(|| unsafe { std::mem::transmute::<*mut c_void, SetCacheName>(function) });
    Ok(())
}

/// Names the cache of tickets for the calling thread alone. False if that fails.
pub fn use_cache(name: &CStr) -> bool {
    let Some(set_cache_name) = SET_CACHE_NAME.get() else { return false };
    let mut minor_status = 0;
    // SAFETY: the library copies the name, and takes null for the place of the earlier one.
    unsafe { set_cache_name(&raw mut minor_status, name.as_ptr(), ptr::null_mut()) == 0 }
}
