# Recorded on 2027-01-04 from cachewrap's fake provider. Its counters are simulated.
interactions:
- request:
    body: '{"model":"gpt-6.1-sol","stream":true,"messages":[{"role":"system","content":[{"type":"text","text":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"role":"user","content":"Find
      out why the morning''s parcels were late."},{"role":"system","content":"Current
      time: 2027-01-04 09:00:00"}],"max_completion_tokens":16,"stream_options":{"include_usage":true}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:42383/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-6baba5b2843f4e5e8bbde81f","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":null,"delta":{"role":"assistant","content":""}}],"usage":null}


        data: {"id":"chatcmpl-6baba5b2843f4e5e8bbde81f","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":null,"delta":{"content":"ok"}}],"usage":null}


        data: {"id":"chatcmpl-6baba5b2843f4e5e8bbde81f","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":"stop","delta":{}}],"usage":null}


        data: {"id":"chatcmpl-6baba5b2843f4e5e8bbde81f","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[],"usage":{"prompt_tokens":1532,"prompt_tokens_details":{"cached_tokens":0,"cache_write_tokens":1523},"completion_tokens":1,"total_tokens":1533}}


        data: [DONE]


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"model":"gpt-6.1-sol","stream":true,"messages":[{"role":"system","content":[{"type":"text","text":"Northgate
      is a parcel depot, and you are its assistant. Answer in one sentence, by the
      rules below.\n\nWhen a parcel that is fragile arrives late, tell the sender
      and note it in the ledger. When a parcel that is chilled arrives late, tell
      the sender and note it in the ledger. When a parcel that is oversized arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is insured
      arrives late, tell the sender and note it in the ledger. When a parcel that
      is perishable arrives late, tell the sender and note it in the ledger. When
      a parcel that is unlabelled arrives late, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile is refused at the door, tell the sender
      and note it in the ledger. When a parcel that is chilled is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is oversized is
      refused at the door, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is insured is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is perishable is refused at the door, tell the sender and
      note it in the ledger. When a parcel that is unlabelled is refused at the door,
      tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      misses its van, tell the sender and note it in the ledger. When a parcel that
      is chilled misses its van, tell the sender and note it in the ledger. When a
      parcel that is oversized misses its van, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is insured misses its van, tell the sender and
      note it in the ledger. When a parcel that is perishable misses its van, tell
      the sender and note it in the ledger. When a parcel that is unlabelled misses
      its van, tell the sender and note it in the ledger.\n\nWhen a parcel that is
      fragile is found damaged, tell the sender and note it in the ledger. When a
      parcel that is chilled is found damaged, tell the sender and note it in the
      ledger. When a parcel that is oversized is found damaged, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is found damaged, tell
      the sender and note it in the ledger. When a parcel that is perishable is found
      damaged, tell the sender and note it in the ledger. When a parcel that is unlabelled
      is found damaged, tell the sender and note it in the ledger.\n\nWhen a parcel
      that is fragile is held at customs, tell the sender and note it in the ledger.
      When a parcel that is chilled is held at customs, tell the sender and note it
      in the ledger. When a parcel that is oversized is held at customs, tell the
      sender and note it in the ledger.\n\nWhen a parcel that is insured is held at
      customs, tell the sender and note it in the ledger. When a parcel that is perishable
      is held at customs, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is held at customs, tell the sender and note it in the ledger.\n\nWhen
      a parcel that is fragile arrives late, refund the postage and note it in the
      ledger. When a parcel that is chilled arrives late, refund the postage and note
      it in the ledger. When a parcel that is oversized arrives late, refund the postage
      and note it in the ledger.\n\nWhen a parcel that is insured arrives late, refund
      the postage and note it in the ledger. When a parcel that is perishable arrives
      late, refund the postage and note it in the ledger. When a parcel that is unlabelled
      arrives late, refund the postage and note it in the ledger.\n\nWhen a parcel
      that is fragile is refused at the door, refund the postage and note it in the
      ledger. When a parcel that is chilled is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is oversized is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      insured is refused at the door, refund the postage and note it in the ledger.
      When a parcel that is perishable is refused at the door, refund the postage
      and note it in the ledger. When a parcel that is unlabelled is refused at the
      door, refund the postage and note it in the ledger.\n\nWhen a parcel that is
      fragile misses its van, refund the postage and note it in the ledger. When a
      parcel that is chilled misses its van, refund the postage and note it in the
      ledger. When a parcel that is oversized misses its van, refund the postage and
      note it in the ledger.\n\nWhen a parcel that is insured misses its van, refund
      the postage and note it in the ledger. When a parcel that is perishable misses
      its van, refund the postage and note it in the ledger. When a parcel that is
      unlabelled misses its van, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is fragile is found damaged, refund the postage and note it in
      the ledger. When a parcel that is chilled is found damaged, refund the postage
      and note it in the ledger. When a parcel that is oversized is found damaged,
      refund the postage and note it in the ledger.\n\nWhen a parcel that is insured
      is found damaged, refund the postage and note it in the ledger. When a parcel
      that is perishable is found damaged, refund the postage and note it in the ledger.
      When a parcel that is unlabelled is found damaged, refund the postage and note
      it in the ledger.\n\nWhen a parcel that is fragile is held at customs, refund
      the postage and note it in the ledger. When a parcel that is chilled is held
      at customs, refund the postage and note it in the ledger. When a parcel that
      is oversized is held at customs, refund the postage and note it in the ledger.\n\nWhen
      a parcel that is insured is held at customs, refund the postage and note it
      in the ledger. When a parcel that is perishable is held at customs, refund the
      postage and note it in the ledger. When a parcel that is unlabelled is held
      at customs, refund the postage and note it in the ledger.\n\nWhen a parcel that
      is fragile arrives late, book the next van and note it in the ledger. When a
      parcel that is chilled arrives late, book the next van and note it in the ledger.
      When a parcel that is oversized arrives late, book the next van and note it
      in the ledger.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"role":"user","content":[{"type":"text","text":"Find
      out why the morning''s parcels were late.","prompt_cache_breakpoint":{"mode":"explicit"}}]},{"role":"assistant","content":"Show
      me the scans of van 1."},{"role":"user","content":"Van 1, stop 1: delivered
      1 minutes late.\nVan 1, stop 2: delivered 2 minutes late.\nVan 1, stop 3: delivered
      3 minutes late.\nVan 1, stop 4: delivered 4 minutes late.\nVan 1, stop 5: delivered
      5 minutes late.\nVan 1, stop 6: delivered 6 minutes late.\nVan 1, stop 7: delivered
      7 minutes late.\nVan 1, stop 8: delivered 8 minutes late.\nVan 1, stop 9: delivered
      9 minutes late.\nVan 1, stop 10: delivered 10 minutes late.\nVan 1, stop 11:
      delivered 11 minutes late.\nVan 1, stop 12: delivered 12 minutes late.\nVan
      1, stop 13: delivered 13 minutes late.\nVan 1, stop 14: delivered 14 minutes
      late.\nVan 1, stop 15: delivered 15 minutes late.\nVan 1, stop 16: delivered
      16 minutes late.\nVan 1, stop 17: delivered 0 minutes late.\nVan 1, stop 18:
      delivered 1 minutes late.\nVan 1, stop 19: delivered 2 minutes late.\nVan 1,
      stop 20: delivered 3 minutes late.\nVan 1, stop 21: delivered 4 minutes late.\nVan
      1, stop 22: delivered 5 minutes late.\nVan 1, stop 23: delivered 6 minutes late.\nVan
      1, stop 24: delivered 7 minutes late.\nVan 1, stop 25: delivered 8 minutes late.\nVan
      1, stop 26: delivered 9 minutes late.\nVan 1, stop 27: delivered 10 minutes
      late.\nVan 1, stop 28: delivered 11 minutes late.\nVan 1, stop 29: delivered
      12 minutes late.\nVan 1, stop 30: delivered 13 minutes late."},{"role":"system","content":"Current
      time: 2027-01-04 09:00:20"}],"max_completion_tokens":16,"stream_options":{"include_usage":true}}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:42383/v1/chat/completions
  response:
    body:
      string: 'data: {"id":"chatcmpl-ef953883eb51493dbde92b35","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":null,"delta":{"role":"assistant","content":""}}],"usage":null}


        data: {"id":"chatcmpl-ef953883eb51493dbde92b35","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":null,"delta":{"content":"ok"}}],"usage":null}


        data: {"id":"chatcmpl-ef953883eb51493dbde92b35","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[{"index":0,"finish_reason":"stop","delta":{}}],"usage":null}


        data: {"id":"chatcmpl-ef953883eb51493dbde92b35","created":1799074008,"model":"gpt-6.1-sol","object":"chat.completion.chunk","choices":[],"usage":{"prompt_tokens":1855,"prompt_tokens_details":{"cached_tokens":1523,"cache_write_tokens":323},"completion_tokens":1,"total_tokens":1856}}


        data: [DONE]


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
