package audit

import (
	"bytes"
	"context"
	"errors"
	"uuid"

	"github.com/outseal/outseal/ledger/anchor"
	"github.com/outseal/outseal/ledger/chain"
)

// VerifyArchive verifies the archived records and content at storeURL against c.TrustedKey.
func VerifyArchive(ctx context.Context, storeURL string, c VerifyOptions, progress func(Progress) error) (Report, error) {
	a := &archiveVerifier{segmentContent: map[chain.ContentRef][]byte{}, missingByOwner: map[uuid.UUID]missingContent{}, erasedOnRequest: map[uuid.UUID]bool{}, progress: progress}
	c.Stores = append(c.Stores, storeURL)
	externalCheckpoints, err := c.verifyCheckpoints(ctx)
	if err != nil {
		return a.finishReport(err)
	}
	store, err := anchor.OpenStore(storeURL, 0)
	if err != nil {
		return Report{}, err
	}
	a.verifier, a.totalRecords = chain.NewVerifier(externalCheckpoints...), findLargestCheckpoint(externalCheckpoints).Size
	if err = anchor.ReadArchive(ctx, store, externalCheckpoints[len(externalCheckpoints)-1].Origin, a); err == nil {
		err = errors.Join(a.verifier.Finish(), a.checkMissingContent())
	}
	a.setRecordCounts(a.verifier, externalCheckpoints)
	return a.finishReport(err)
}

type archiveVerifier struct {
	Report
	verifier     *chain.Verifier
	totalRecords uint64
	progress     func(Progress) error
	// segmentContent is the content of the segment being read.
	segmentContent map[chain.ContentRef][]byte
	// missingByOwner contains the owners of unarchived content. Each requires an erasure record, which can precede or follow
	// the record that references the content.
	missingByOwner  map[uuid.UUID]missingContent
	erasedOnRequest map[uuid.UUID]bool
	// retentionByClass is the retention record with the latest cutoff for each class.
	retentionByClass [chain.ClassPermanent + 1]chain.Record
}

type missingContent struct{ seq, blobCount uint64 }

func (a *archiveVerifier) HandleContent(name chain.ContentRef, data []byte) error {
	if chain.Sum(data) != name.Digest {
		return newVerificationError("the archived content %s was altered", name.Digest)
	}
	a.segmentContent[name] = data
	return nil
}

func (a *archiveVerifier) HandleRecords(lines []byte) error {
	defer clear(a.segmentContent)
	for line := range bytes.Lines(lines) {
		line = bytes.TrimSuffix(line, []byte("\n"))
		if err := a.verifier.AddRecord(line); err != nil {
			return err
		}
		record, err := chain.ParseRecord(line)
		if err != nil {
			return verificationError{err}
		}
		a.trackContent(&record)
	}
	return a.progress(Progress{"records", a.verifier.Size(), a.totalRecords})
}

func (a *archiveVerifier) trackContent(record *chain.Record) {
	for _, stored := range record.ListNestedContent(func(s chain.ContentRef) []byte { return a.segmentContent[s] }) {
		if _, found := a.segmentContent[stored]; found {
			a.VerifiedBlobCount++
		} else {
			a.missingByOwner[stored.Owner] = missingContent{record.Seq, a.missingByOwner[stored.Owner].blobCount + 1}
		}
	}
	switch retentionRecord := &a.retentionByClass[chain.GetClass(record.Ref)]; {
	case record.IsErasureOf(record.Ref):
		a.erasedOnRequest[record.Ref] = true
	case record.Type == chain.ContentErased && !retentionRecord.IsErasureOf(record.Ref):
		*retentionRecord = *record
	}
}

func (a *archiveVerifier) checkMissingContent() error {
	var first uint64
	for owner, missing := range a.missingByOwner {
		if a.erasedOnRequest[owner] || a.retentionByClass[chain.GetClass(owner)].IsErasureOf(owner) {
			a.ErasedBlobCount += missing.blobCount
		} else if first == 0 || missing.seq < first {
			first = missing.seq
		}
	}
	if first == 0 {
		return nil
	}
	return &chain.BadRecordError{Seq: first, Reason: "names content that is not in the archive, with no record of an erasure"}
}
