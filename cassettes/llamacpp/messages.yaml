# Recorded on 2027-01-02 from llama.cpp's server. Its counters are real.
interactions:
- request:
    body: '{"max_tokens":16,"messages":[{"role":"user","content":"Find out why the
      morning''s parcels were late."}],"model":"local","stream":true,"system":"Northgate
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
      ledger.\n\nCurrent time: 2027-01-04 09:00:00"}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:18080/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"chatcmpl-lLr1snDb1iIEcfy3P975X9DtFf6Eka37","type":"message","role":"assistant","content":[],"model":"smollm2","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":0,"input_tokens":397,"output_tokens":0}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"The"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        morning"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"''s"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        parcels"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        were"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        late"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        because"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        the"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        recipient"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        was"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        not"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        punct"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"ual"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"."}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        The"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        sender"}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"max_tokens","stop_sequence":null},"usage":{"output_tokens":16}}


        event: message_stop

        data: {"type":"message_stop"}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
- request:
    body: '{"max_tokens":16,"messages":[{"role":"user","content":"Find out why the
      morning''s parcels were late."},{"role":"assistant","content":"Show me the scans
      of van 1."},{"role":"user","content":"Van 1, stop 1: delivered 1 minutes late.\nVan
      1, stop 2: delivered 2 minutes late.\nVan 1, stop 3: delivered 3 minutes late.\nVan
      1, stop 4: delivered 4 minutes late.\nVan 1, stop 5: delivered 5 minutes late.\nVan
      1, stop 6: delivered 6 minutes late.\nVan 1, stop 7: delivered 7 minutes late.\nVan
      1, stop 8: delivered 8 minutes late.\nVan 1, stop 9: delivered 9 minutes late.\nVan
      1, stop 10: delivered 10 minutes late.\nVan 1, stop 11: delivered 11 minutes
      late.\nVan 1, stop 12: delivered 12 minutes late.\nVan 1, stop 13: delivered
      13 minutes late.\nVan 1, stop 14: delivered 14 minutes late.\nVan 1, stop 15:
      delivered 15 minutes late.\nVan 1, stop 16: delivered 16 minutes late.\nVan
      1, stop 17: delivered 0 minutes late.\nVan 1, stop 18: delivered 1 minutes late.\nVan
      1, stop 19: delivered 2 minutes late.\nVan 1, stop 20: delivered 3 minutes late.\nVan
      1, stop 21: delivered 4 minutes late.\nVan 1, stop 22: delivered 5 minutes late.\nVan
      1, stop 23: delivered 6 minutes late.\nVan 1, stop 24: delivered 7 minutes late.\nVan
      1, stop 25: delivered 8 minutes late.\nVan 1, stop 26: delivered 9 minutes late.\nVan
      1, stop 27: delivered 10 minutes late.\nVan 1, stop 28: delivered 11 minutes
      late.\nVan 1, stop 29: delivered 12 minutes late.\nVan 1, stop 30: delivered
      13 minutes late."}],"model":"local","stream":true,"system":"Northgate is a parcel
      depot, and you are its assistant. Answer in one sentence, by the rules below.\n\nWhen
      a parcel that is fragile arrives late, tell the sender and note it in the ledger.
      When a parcel that is chilled arrives late, tell the sender and note it in the
      ledger. When a parcel that is oversized arrives late, tell the sender and note
      it in the ledger.\n\nWhen a parcel that is insured arrives late, tell the sender
      and note it in the ledger. When a parcel that is perishable arrives late, tell
      the sender and note it in the ledger. When a parcel that is unlabelled arrives
      late, tell the sender and note it in the ledger.\n\nWhen a parcel that is fragile
      is refused at the door, tell the sender and note it in the ledger. When a parcel
      that is chilled is refused at the door, tell the sender and note it in the ledger.
      When a parcel that is oversized is refused at the door, tell the sender and
      note it in the ledger.\n\nWhen a parcel that is insured is refused at the door,
      tell the sender and note it in the ledger. When a parcel that is perishable
      is refused at the door, tell the sender and note it in the ledger. When a parcel
      that is unlabelled is refused at the door, tell the sender and note it in the
      ledger.\n\nWhen a parcel that is fragile misses its van, tell the sender and
      note it in the ledger. When a parcel that is chilled misses its van, tell the
      sender and note it in the ledger. When a parcel that is oversized misses its
      van, tell the sender and note it in the ledger.\n\nCurrent time: 2027-01-04
      09:00:20"}'
    headers: {}
    method: POST
    uri: http://127.0.0.1:18080/v1/messages
  response:
    body:
      string: 'event: message_start

        data: {"type":"message_start","message":{"id":"chatcmpl-S55lo748KDyYg0edg3ctT3tvKFAvTton","type":"message","role":"assistant","content":[],"model":"smollm2","stop_reason":null,"stop_sequence":null,"usage":{"cache_read_input_tokens":374,"input_tokens":524,"output_tokens":0}}}


        event: content_block_start

        data: {"type":"content_block_start","index":0,"content_block":{"type":"text","text":""}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"Van"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        "}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"1"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"''s"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        parcels"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        are"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"
        late"}}


        event: content_block_delta

        data: {"type":"content_block_delta","index":0,"delta":{"type":"text_delta","text":"."}}


        event: content_block_stop

        data: {"type":"content_block_stop","index":0}


        event: message_delta

        data: {"type":"message_delta","delta":{"stop_reason":"end_turn","stop_sequence":null},"usage":{"output_tokens":9}}


        event: message_stop

        data: {"type":"message_stop"}


        '
    headers:
      content-type:
      - text/event-stream
    http_version: HTTP/1.1
    status:
      code: 200
      message: OK
version: 1
