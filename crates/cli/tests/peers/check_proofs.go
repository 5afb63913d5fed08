// Checks the output of the `proofs` example with Go's own note and tlog packages.
package main

import (
	"encoding/json"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"

	"golang.org/x/mod/sumdb/note"
	"golang.org/x/mod/sumdb/tlog"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	var input struct {
		Keys        []string
		Entries     [][]byte
		Checkpoints []struct {
			Note        string
			Inclusion   []tlog.RecordProof
			Consistency []tlog.TreeProof
		}
	}
	check(json.NewDecoder(os.Stdin).Decode(&input))

	var keys []note.Verifier
	for _, key := range input.Keys {
		keys = append(keys, must(note.NewVerifier(key)))
	}
	var stored []tlog.Hash
	reader := tlog.HashReaderFunc(func(indexes []int64) (hashes []tlog.Hash, _ error) {
		for _, index := range indexes {
			hashes = append(hashes, stored[index])
		}
		return hashes, nil
	})
	for seq, entry := range input.Entries {
		stored = append(stored, must(tlog.StoredHashes(int64(seq), entry, reader))...)
	}

	proofs := 0
	for _, checkpoint := range input.Checkpoints {
		lines := strings.Split(must(note.Open([]byte(checkpoint.Note), note.VerifierList(keys...))).Text, "\n")
		size, root := must(strconv.ParseInt(lines[1], 10, 64)), must(tlog.ParseHash(lines[2]))
		for seq, proof := range checkpoint.Inclusion {
			check(tlog.CheckRecord(proof, size, root, int64(seq), tlog.RecordHash(input.Entries[seq])))
			proofs++
		}
		for index, proof := range checkpoint.Consistency {
			older := int64(index + 1)
			check(tlog.CheckTree(proof, size, root, older, must(tlog.TreeHash(older, reader))))
			proofs++
		}
	}
	fmt.Println(len(input.Checkpoints), proofs)
}
