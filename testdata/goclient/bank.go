package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand"
	"os"
	"os/signal"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/pingcap/kvproto/pkg/kvrpcpb"
	"github.com/tikv/client-go/v2/txnkv"
	"golang.org/x/exp/maps"
)

const (
	bankPrefix     = "bank/"
	accounts       = 40
	openingBalance = 1000
	total          = accounts * openingBalance
	pause          = 60 * time.Millisecond
	orphanPause    = 700 * time.Millisecond
)

// A bank moves money between accounts in the source, so that only a state that the source once had sums to the total.
type bank struct {
	source, target *txnkv.Client

	mu sync.Mutex
	// Commits by the mode that they really took, orphans by their kind, and the target's distinct states.
	counts map[string]int
	rounds int
}

// checkBank prints "round N" each time that every count has grown, and "equal" at the end.
func checkBank(sourcePD, targetPD string, length, timeout time.Duration) error {
	stopping, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	stopping, cancel := context.WithTimeout(stopping, length)
	defer cancel()

	b := &bank{counts: map[string]int{}}
	if err := firstError(
		persist(timeout, "connecting to the source", func() (err error) { b.source, err = connectTxn(sourcePD); return }),
		persist(timeout, "connecting to the target", func() (err error) { b.target, err = connectTxn(targetPD); return }),
	); err != nil {
		return err
	}
	if err := persist(timeout, "opening the accounts", b.open); err != nil {
		return err
	}
	var workers sync.WaitGroup
	repeat := func(pause time.Duration, work func() (string, error)) {
		workers.Add(1)
		go func() {
			defer workers.Done()
			for ; stopping.Err() == nil; time.Sleep(pause) {
				// A transaction that failed, or whose outcome is unknown, leaves the total as it was.
				if name, err := work(); err == nil {
					b.count(name)
				}
			}
		}()
	}
	for i, mode := range commitModes {
		mode, random := mode, rand.New(rand.NewSource(int64(i)))
		repeat(pause, func() (string, error) { return b.transfer(mode, random) })
	}
	serial := 0
	repeat(orphanPause, func() (string, error) { serial++; return b.abandon(orphans[serial%len(orphans)]) })

	closed := make(chan error, 1)
	go func() {
		workers.Wait()
		closed <- b.close(timeout)
	}()
	if err := b.audit(closed); err != nil {
		return err
	}
	fmt.Println("equal:", b.counts)
	return nil
}

func connectTxn(pd string) (*txnkv.Client, error) {
	return txnkv.NewClient(strings.Split(pd, ","), txnkv.WithAPIVersion(kvrpcpb.APIVersion_V2))
}

// persist tries until it succeeds, because a cluster under faults fails now and then.
func persist(timeout time.Duration, what string, try func() error) error {
	for deadline := time.Now().Add(timeout); ; time.Sleep(pollInterval) {
		err := try()
		if err == nil {
			return nil
		}
		if time.Now().After(deadline) {
			return fmt.Errorf("%s, after %s: %w", what, timeout, err)
		}
	}
}

func (b *bank) open() error {
	balances := map[string]int{}
	for i := 0; i < accounts; i++ {
		balances[account(i)] = openingBalance
	}
	return b.write(balances)
}

func (b *bank) count(name string) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.counts[name]++
	for _, names := range [][]string{commitModes, orphans, {"states"}} {
		for _, name := range names {
			if b.counts[name] <= b.rounds {
				return
			}
		}
	}
	b.rounds++
	fmt.Println("round", b.rounds)
}

// audit reads snapshots of the target until the bank has closed, and fails at the first that does not sum to the total.
func (b *bank) audit(closed <-chan error) error {
	var last map[string]int
	for {
		select {
		case err := <-closed:
			return err
		case <-time.After(pause):
		}
		balances, err := snapshot(b.target)
		var malformed *strconv.NumError
		if errors.As(err, &malformed) {
			return err
		}
		// The target is empty until the accounts arrive, and never again.
		if err != nil || maps.Equal(balances, last) {
			continue
		}
		sum := 0
		for _, balance := range balances {
			sum += balance
		}
		if sum != total {
			return fmt.Errorf("a snapshot of the target sums to %d, not %d: %v", sum, total, balances)
		}
		last = balances
		b.count("states")
	}
}

// close waits for a last write to reach the target before it reads the source. Nothing else has read the orphans' keys,
// so that write arrives only if the feed has resolved their locks.
func (b *bank) close(timeout time.Duration) error {
	last := fmt.Sprintf("%sclosed/%x", bankPrefix, time.Now().UnixNano())
	if err := persist(timeout, "closing the bank", func() error { return b.write(map[string]int{last: 0}) }); err != nil {
		return err
	}
	return persist(timeout, "waiting for the target", func() error {
		replica, err := snapshot(b.target)
		if _, arrived := replica[last]; err != nil || !arrived {
			return firstError(err, errors.New("the last write has not arrived"))
		}
		original, err := snapshot(b.source)
		if err == nil && !maps.Equal(original, replica) {
			return fmt.Errorf("the source has %v, and the target %v", original, replica)
		}
		return err
	})
}

func snapshot(client *txnkv.Client) (map[string]int, error) {
	ts, err := client.GetTimestamp(context.Background())
	if err != nil {
		return nil, err
	}
	pairs, err := client.GetSnapshot(ts).Iter([]byte(bankPrefix), []byte(bankPrefix+"\xff"))
	if err != nil {
		return nil, err
	}
	defer pairs.Close()
	balances := map[string]int{}
	for err == nil && pairs.Valid() {
		if balances[string(pairs.Key())], err = parseBalance(pairs.Value()); err == nil {
			err = pairs.Next()
		}
	}
	return balances, err
}
