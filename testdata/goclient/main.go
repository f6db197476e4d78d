// Command goclient checks replication between two API V2 clusters with TiKV's own Go client. It writes to one, and exits
// 0 only once the other agrees.
//
//	go run . -source 127.0.0.1:2379 -target 127.0.0.1:2479
//	go run . -source 127.0.0.1:2379 -target 127.0.0.1:2479 -bank 1m
package main

import (
	"flag"
	"fmt"
	"os"
	"time"

	"github.com/pingcap/log"
	"go.uber.org/zap"
)

const pollInterval = 200 * time.Millisecond

func main() {
	source := flag.String("source", "", "PD addresses of the cluster to write to, separated by commas")
	target := flag.String("target", "", "PD addresses of the cluster to read from")
	timeout := flag.Duration("timeout", time.Minute, "how long to wait for the target")
	bank := flag.Duration("bank", 0, "instead of raw writes, run transactions for this long or until interrupted")
	flag.Parse()
	if *source == "" || *target == "" || flag.NArg() != 0 {
		flag.Usage()
		os.Exit(2)
	}
	// The client logs every retry to standard output.
	log.ReplaceGlobals(zap.NewNop(), &log.ZapProperties{Level: zap.NewAtomicLevel()})
	var err error
	if *bank > 0 {
		err = checkBank(*source, *target, *bank, *timeout)
	} else {
		err = checkRaw(*source, *target, *timeout)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "error:", err)
		os.Exit(1)
	}
}

func firstError(errs ...error) error {
	for _, err := range errs {
		if err != nil {
			return err
		}
	}
	return nil
}
