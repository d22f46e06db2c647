openapi: 3.1.0
info:
  title: exitgate control API
  version: "1"
  description: What `exitgate serve --control` serves. Replies may gain fields, so ignore those that you do not know.
  license: {name: Apache-2.0, identifier: Apache-2.0}
security:
  - token: []
paths:
  /v1/jobs:
    post:
      operationId: startJob
      summary: Start a job
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/JobRequest"}
      responses:
        "201":
          description: The job has started. Its token is given only this once.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/StartedJob"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    get:
      operationId: listJobs
      summary: List the live jobs, the oldest first
      responses:
        "200":
          description: The jobs, without `budget`.
          content:
            application/json:
              schema:
                type: object
                required: [jobs]
                properties:
                  jobs: {type: array, items: {$ref: "#/components/schemas/Job"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/jobs/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    get:
      operationId: showJob
      summary: Show a live job, and what it has spent
      responses:
        "200":
          description: The job.
          content:
            application/json:
              schema: {$ref: "#/components/schemas/Job"}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
    delete:
      operationId: revokeJob
      summary: Revoke a job
      responses:
        "204":
          description: It is revoked. Its requests and streams end within two seconds.
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/approvals:
    get:
      operationId: listApprovals
      summary: List the requests that wait for a person, the oldest first
      responses:
        "200":
          description: The held requests.
          content:
            application/json:
              schema:
                type: object
                required: [approvals]
                properties:
                  approvals: {type: array, items: {$ref: "#/components/schemas/HeldRequest"}}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
  /v1/approvals/{id}:
    parameters:
      - {name: id, in: path, required: true, schema: {type: string}}
    post:
      operationId: answerApproval
      summary: Approve or deny a held request
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Answer"}
      responses:
        "200":
          description: The answer was taken.
          content:
            application/json:
              schema:
                type: object
                required: [id, outcome, seconds]
                properties:
                  id: {type: string}
                  outcome: {enum: [approved, denied]}
                  seconds: {type: [number, "null"], description: For how long requests like it pass unasked.}
        4XX: {$ref: "#/components/responses/Error"}
        5XX: {$ref: "#/components/responses/Error"}
components:
  securitySchemes:
    token: {type: http, scheme: bearer, description: The content of `--control-token-file`.}
  responses:
    Error:
      description: The call was refused, or failed.
      content:
        application/json:
          schema:
            type: object
            required: [error, reason]
            properties:
              error: {type: string, description: "The cause, for a person."}
              reason:
                enum: [bad_request, unauthorized, forbidden, not_found, method_not_allowed, too_large,
                       internal_error, store_unavailable, busy]
  schemas:
    Strings:
      type: object
      additionalProperties: {type: string}
    Duration:
      type: [string, number, "null"]
      description: A time such as `90s`, `30m` or `2h`, or a number of seconds.
    JobRequest:
      type: object
      required: [client]
      additionalProperties: false
      properties:
        client: {type: string, description: A client that has `jobs` in the policy in force.}
        params: {$ref: "#/components/schemas/Strings", description: Exactly the client's params.}
        ttl: {$ref: "#/components/schemas/Duration", description: "At most, and by default, the client's `max_ttl`."}
        labels: {$ref: "#/components/schemas/Strings", description: For the log.}
        secrets: {$ref: "#/components/schemas/Strings", description: The values of the client's `from_job` secrets.}
        proxy: {type: [string, "null"], description: "Where the job finds the gate, as `http://HOST:PORT`."}
        ca: {type: [string, "null"], description: Where the job finds the gate's CA certificate.}
    StartedJob:
      type: object
      required: [id, expires, env]
      properties:
        id: {type: string}
        expires: {type: string, format: date-time}
        env:
          $ref: "#/components/schemas/Strings"
          description: The proxy variables with the job's token, the CA variables and the job's placeholders.
    Job:
      type: object
      required: [id, client, params, labels, started, expires]
      properties:
        id: {type: string}
        client: {type: string}
        params: {$ref: "#/components/schemas/Strings"}
        labels: {$ref: "#/components/schemas/Strings"}
        started: {type: string, format: date-time}
        expires: {type: string, format: date-time}
        budget:
          type: object
          description: Each limit of the job's own budget, which are `requests`, `upload` in bytes, and `cost` in US dollars.
          additionalProperties:
            type: object
            required: [limit, spent]
            properties:
              limit: {type: number}
              spent: {type: number}
    Answer:
      type: object
      additionalProperties: false
      oneOf: [{required: [action]}, {required: [approve]}]
      properties:
        action: {enum: [approve, deny]}
        approve: {type: boolean, description: Another way to say `action`.}
        for:
          $ref: "#/components/schemas/Duration"
          description: With an approval, also let the same method, URL and secrets through for this long, at most 24h.
        by: {type: string, minLength: 1, maxLength: 256, default: control, description: "Who answered, for the log."}
    HeldRequest:
      type: object
      description: Its text is the sandbox's own, less secrets and placeholders. Escape it wherever you show it.
      required: [id, client, method, url, service, secrets, operations, why, headers, body, body_bytes,
                 body_whole, body_sha256, since, until]
      properties:
        id: {type: string}
        client: {type: [string, "null"]}
        job: {type: [string, "null"]}
        method: {type: string}
        url: {type: string}
        service: {type: [string, "null"]}
        secrets: {type: array, items: {type: string}, description: The names of the secrets that it would carry.}
        operations: {type: array, items: {type: string}, description: "What it does inside git, GraphQL or MCP."}
        why: {type: string}
        headers: {type: array, items: {type: string}}
        body: {type: string, description: How the body starts.}
        body_bytes: {type: integer}
        body_whole: {type: boolean, description: Whether `body` is all of it.}
        body_sha256: {type: [string, "null"]}
        since: {type: number, description: In Unix seconds.}
        until: {type: number, description: In Unix seconds. Then it is denied.}
