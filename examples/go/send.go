// Publishes one payment, and retries without doubling it. With `sidecar dev` running: go run send.go
package main

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	random "math/rand/v2"
	"net/http"
	"os"
	"strconv"
	"time"
)

const giveUpAfter = 5 * time.Minute // below the time for which the sidecar keeps a key

var (
	producerURL = cmp.Or(os.Getenv("PRODUCER_URL"), "http://127.0.0.1:8082/producers")
	client      = &http.Client{
		Timeout: 30 * time.Second, // above the sidecar's delivery timeout
		// A redirect would be followed with a GET, whose 200 would pass for success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}

	// ErrRefused means that nothing was written. Fix the request.
	ErrRefused = errors.New("refused")
	// ErrUnconfirmed means that the records may be written. Send them again only with the same key and body.
	ErrUnconfirmed = errors.New("may be written")
)

func publish(topic, key string, body []byte) (string, error) {
	deadline, inDoubt := time.Now().Add(giveUpAfter), false
	for backoff := 200 * time.Millisecond; ; backoff = min(backoff*2, 10*time.Second) {
		status, retryAfter, answer, err := post(topic, key, body)
		if status == 200 || status == 202 { // 202: on the sidecar's disk, for a spooled topic
			return answer, nil
		}
		passing := err != nil || status == 408 || status == 429 || status >= 500
		inDoubt = inDoubt || err != nil || status >= 500 // a later refusal does not undo this attempt
		pause := retryAfter + backoff/2 + random.N(backoff/2)
		problem := cmp.Or(err, fmt.Errorf("%d: %s", status, answer))
		if !passing || time.Now().Add(pause).After(deadline) {
			if inDoubt {
				return "", fmt.Errorf("%w, with key %s: %w", ErrUnconfirmed, key, problem)
			}
			return "", fmt.Errorf("%w: %w", ErrRefused, problem)
		}
		log.Print("retrying after ", problem)
		time.Sleep(pause)
	}
}

func post(topic, key string, body []byte) (status int, retryAfter time.Duration, answer string, err error) {
	request, err := http.NewRequest("POST", producerURL+"/"+topic, bytes.NewReader(body))
	if err != nil {
		return
	}
	request.Header.Set("Content-Type", "application/json")
	request.Header.Set("Idempotency-Key", key)
	// Otherwise Go resends a keyed request by itself when a connection breaks, and publish would miss the doubt.
	request.GetBody = nil
	reply, err := client.Do(request)
	if err != nil {
		return
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err != nil {
		return
	}
	seconds, _ := strconv.Atoi(reply.Header.Get("Retry-After"))
	return reply.StatusCode, time.Duration(seconds) * time.Second, string(text), nil
}

type Payment struct {
	ID       int64       `json:"id"`
	Paid     time.Time   `json:"paid"`
	Amount   json.Number `json:"amount"`   // keeps the digits, which a float64 may not
	Captured bool        `json:"captured"` // omitempty would drop false, and the schema's default is true
	Tags     []string    `json:"tags"`
}

func main() {
	payment := Payment{
		ID:       9007199254740993,
		Paid:     time.Now(),
		Amount:   "19.99",
		Captured: false,
		Tags:     []string{}, // a nil slice is sent as null, which is refused
	}
	body, err := json.Marshal(map[string]any{
		"valueSchemaVersion": 1,
		"bytesEncoding":      "base64", // as encoding/json writes a []byte
		"records":            []map[string]any{{"key": "alice", "value": payment}},
	})
	if err != nil {
		log.Fatal(err)
	}
	topic := "payments"
	if len(os.Args) > 1 {
		topic = os.Args[1]
	}
	answer, err := publish(topic, rand.Text(), body)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(answer)
}
