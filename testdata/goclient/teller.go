package main

import (
	"context"
	"fmt"
	"math/rand"
	"strconv"
	"strings"
	"time"

	tikverr "github.com/tikv/client-go/v2/error"
	"github.com/tikv/client-go/v2/kv"
	"github.com/tikv/client-go/v2/txnkv/transaction"
)

const (
	lockWaitMillis  = 200
	orphanTTLMillis = 1000
	// Wide enough to be left out of a change feed's commit rows.
	longValueBytes = 300
)

var (
	commitModes = []string{"2pc", "async", "1pc", "pessimistic"}
	// How far a client came before it died.
	orphans = []string{"primary-committed", "primary-expired", "primary-missing", "async-whole", "async-partial"}
)

func account(i int) string {
	return fmt.Sprintf("%saccount/%02d", bankPrefix, i%accounts)
}

// transfer returns the mode that the commit took, which for keys in several regions is never one phase.
func (b *bank) transfer(mode string, random *rand.Rand) (string, error) {
	ctx := context.Background()
	txn, err := b.source.Begin()
	if err != nil {
		return "", err
	}
	// This does nothing after a commit, and otherwise releases pessimistic locks.
	defer func() { _ = txn.Rollback() }()
	txn.SetEnableAsyncCommit(mode == "async")
	txn.SetEnable1PC(mode == "1pc")
	txn.SetPessimistic(mode == "pessimistic")

	first, distance := random.Intn(accounts), 1
	if random.Intn(2) == 0 {
		distance += random.Intn(accounts - 1)
	}
	keys := [][]byte{[]byte(account(first)), []byte(account(first + distance))}
	if txn.IsPessimistic() {
		if err := txn.LockKeys(ctx, kv.NewLockCtx(txn.StartTS(), lockWaitMillis, time.Now()), keys...); err != nil {
			return "", err
		}
	}
	var balances [2]int
	for i, key := range keys {
		value, err := txn.Get(ctx, key)
		if err == nil {
			balances[i], err = parseBalance(value)
		}
		if err != nil && !tikverr.IsErrNotFound(err) {
			return "", err
		}
	}
	amount := 1 + random.Intn(openingBalance)
	if amount > balances[0] {
		amount = balances[0]
	}
	for i, balance := range []int{balances[0] - amount, balances[1] + amount} {
		if balance == 0 {
			err = txn.Delete(keys[i])
		} else {
			err = txn.Set(keys[i], formatBalance(balance))
		}
		if err != nil {
			return "", err
		}
	}
	if err := txn.Commit(ctx); err != nil {
		return "", err
	}
	committer := transaction.TxnProbe{KVTxn: txn}.GetCommitter()
	if (mode == "1pc" && !committer.IsOnePC()) || (mode == "async" && !committer.IsAsyncCommit()) {
		return "2pc", nil
	}
	return mode, nil
}

// abandon lends money between two new accounts, one on each side of the others, and stops in the middle of the commit.
func (b *bank) abandon(kind string) (string, error) {
	ctx := context.Background()
	txn, err := b.source.Begin()
	if err != nil {
		return "", err
	}
	primary := fmt.Appendf(nil, "%s0-debtor/%d", bankPrefix, txn.StartTS())
	secondary := fmt.Appendf(nil, "%screditor/%d", bankPrefix, txn.StartTS())
	if err := firstError(txn.Set(primary, formatBalance(-7)), txn.Set(secondary, formatBalance(7))); err != nil {
		return "", err
	}
	committer, err := transaction.TxnProbe{KVTxn: txn}.NewCommitter(0)
	if err != nil {
		return "", err
	}
	defer committer.CloseTTLManager()
	committer.SetPrimaryKey(primary)
	committer.SetLockTTL(orphanTTLMillis)
	if strings.HasPrefix(kind, "async") {
		committer.SetUseAsyncCommit()
	}
	written := [][]byte{primary, secondary}
	switch kind {
	case "primary-missing":
		written = written[1:]
	case "async-partial":
		written = written[:1]
	}
	if err := committer.PrewriteMutations(ctx, committer.MutationsOfKeys(written)); err != nil || kind != "primary-committed" {
		return kind, err
	}
	commitTS, err := b.source.GetTimestamp(ctx)
	if err != nil {
		return "", err
	}
	committer.SetCommitTS(commitTS)
	return kind, committer.CommitMutations(ctx)
}

func (b *bank) write(balances map[string]int) error {
	txn, err := b.source.Begin()
	if err != nil {
		return err
	}
	for key, balance := range balances {
		if err := txn.Set([]byte(key), formatBalance(balance)); err != nil {
			return err
		}
	}
	return txn.Commit(context.Background())
}

// formatBalance gives odd balances a long value.
func formatBalance(balance int) []byte {
	return fmt.Appendf(nil, "%-*d", (balance&1)*longValueBytes, balance)
}

func parseBalance(value []byte) (int, error) {
	return strconv.Atoi(strings.TrimSpace(string(value)))
}
