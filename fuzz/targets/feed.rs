#![no_main]

spanfeed_fuzz::run!(spanfeed_feed);
